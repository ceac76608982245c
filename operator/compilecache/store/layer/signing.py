"""Who may have written a layer. docs/security.md has the threat model."""

import binascii
import os
import re
from typing import TYPE_CHECKING

from msgspec import Struct

from compilecache.api.names import PUBLIC_KEY_PATTERN
from compilecache.protocol.outcomes import CacheError, ErrorReason

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_CONTEXT = b"compilecache layer 1\0"  # So that nothing else that a key has signed can pass for a manifest.
_DER_PREFIX = bytes.fromhex("302a300506032b6570032100")
_MAX_KEY_FILE = 64 << 10


class Signature(Struct, frozen=True):
    signer: bytes = bytes(32)  # All zeros in an unsigned layer.
    value: bytes = bytes(64)

    @property
    def by(self) -> str:
        """The public key, as `trustedKeys` spells it. Empty if there is none."""
        return binascii.b2a_base64(_DER_PREFIX + self.signer, newline=False).decode() if any(self.signer) else ""


class Keyring(Struct, frozen=True):
    """The keys to sign with and to trust. An empty one signs nothing, and lets every layer through."""

    private_key: str = ""  # A file, or a mounted Secret. It is read at each use, so that it can be rotated.
    trusted: tuple[str, ...] = ()

    @property
    def verifies(self) -> bool:
        return bool(self.private_key or self.trusted)

    @property
    def only_reads(self) -> bool:
        """Whether it trusts others and cannot sign. It could not load what it saved."""
        return bool(self.trusted and not self.private_key)

    def may_rewrite(self, signature: Signature) -> bool:
        """Whether we may compact a layer that passed `check`. Without a private key, its signature would be lost."""
        return bool(self.private_key or not signature.by)

    def sign(self, manifest: bytes) -> Signature:
        if not self.private_key:
            return Signature()
        key = _read_private_key(self.private_key)
        return Signature(key.public_key().public_bytes_raw(), key.sign(_CONTEXT + manifest))

    def check(self, name: str, manifest: bytes, signature: Signature) -> None:
        if not self.verifies:
            return
        if signature.by not in self.trusted and not (self.private_key and self.sign(b"").by == signature.by):
            fault = f"is signed by {signature.by}, which is not trusted" if signature.by else "is not signed"
        elif not _is_valid(signature, _CONTEXT + manifest):
            fault = "has a signature that does not match it"
        else:
            return
        raise CacheError(ErrorReason.LAYER_UNTRUSTED, f"{name} {fault}")


def public_keys(text: str) -> list[str]:
    """Returns the public keys in a text, which is PEM or PEM's one line of base64."""
    return re.findall(PUBLIC_KEY_PATTERN, text)


def _is_valid(signature: Signature, message: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(signature.signer).verify(signature.value, message)
    except InvalidSignature:
        return False
    return True


def _read_private_key(path: str) -> "Ed25519PrivateKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        files = [f"{path}/{name}" for name in sorted(os.listdir(path))] if os.path.isdir(path) else [path]
        found = [pem for file in files if not os.path.isdir(file) and (pem := _private_pem(file))]
        if len(found) != 1:
            cause = "it holds several private keys" if found else "it holds no private key in PEM"
        elif isinstance(key := load_pem_private_key(found[0], password=None), Ed25519PrivateKey):
            return key
        else:
            cause = "it is not an Ed25519 key"
    except OSError as error:
        cause = str(error.strerror)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        cause = "it is encrypted, or not as `openssl genpkey -algorithm ed25519` writes one"
    raise CacheError(ErrorReason.SIGNING_KEY_UNUSABLE, f"cannot use the signing key at {path}: {cause}")


def _private_pem(path: str) -> bytes:
    with open(path, "rb") as file:
        content = file.read(_MAX_KEY_FILE)
    return content[content.find(b"-----BEGIN") :] if b"PRIVATE KEY-----" in content else b""
