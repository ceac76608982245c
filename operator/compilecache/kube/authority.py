"""A certificate authority of our own, and the certificates that it signs."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from msgspec import Struct

_AUTHORITY_LIFE, _SERVER_LIFE = timedelta(days=3650), timedelta(days=90)
_CLOCK_SKEW = timedelta(hours=1)


class KeyPair(Struct, frozen=True):
    """A certificate and its private key, in PEM."""

    certificate: bytes
    key: bytes

    @property
    def expires(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc

    @property
    def is_fresh(self) -> bool:
        """Whether more than a fifth of its life is left. False if it cannot be read."""
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate)
            matches = _private(self.key).public_key() == certificate.public_key()
        except ValueError:
            return False
        return matches and self.expires - datetime.now(UTC) > (self.expires - certificate.not_valid_before_utc) / 5


@lru_cache(maxsize=64)
def key_ids(bundle: bytes) -> tuple[str, ...]:
    """Returns digests of the keys in a PEM bundle. A certificate that is renewed with its key stays trusted."""
    try:
        keys = [certificate.public_key() for certificate in x509.load_pem_x509_certificates(bundle)]
    except (ValueError, UnsupportedAlgorithm):
        return ()
    return tuple(x509.SubjectKeyIdentifier.from_public_key(key).digest.hex()[:16] for key in keys)


def new_authority() -> KeyPair:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("compilecache")
    usage = x509.KeyUsage(
        False, False, False, False, False, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False
    )
    builder = _builder(key, name, _AUTHORITY_LIFE).issuer_name(name).add_extension(usage, critical=True)
    return _signed(builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True), key, key)


def new_server(authority: KeyPair, host: str) -> KeyPair:
    key, signer = ec.generate_private_key(ec.SECP256R1()), _private(authority.key)
    builder = (
        _builder(key, _name("compilecache server"), _SERVER_LIFE)
        .issuer_name(x509.load_pem_x509_certificate(authority.certificate).subject)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return _signed(builder, key, signer)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _private(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("the key is not an elliptic-curve key")
    return key


def _builder(key: ec.EllipticCurvePrivateKey, subject: x509.Name, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _signed(
    builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> KeyPair:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(builder.sign(signer, hashes.SHA256()).public_bytes(pem), private)
