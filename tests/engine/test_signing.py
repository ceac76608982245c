"""Whoever can write to the store, and has no trusted key, gets no file into a pod."""

import os
import subprocess

import pytest

from compilecache.engine import root as cache_root
from compilecache.frameworks.units import digest
from compilecache.keys.key import Key
from compilecache.protocol.settings import Retention
from compilecache.store import upkeep
from compilecache.store.layer import format
from compilecache.store.layer.signing import Keyring
from compilecache.store.upkeep.compaction import MAX_LAYERS
from tests.helpers import KEY, cli_json, contents, kernels, new_signing_key, write


@pytest.fixture
def keys(tmp_path):
    """A writer's keyring, and a reader's for the same key."""

    def new():
        private, public = new_signing_key(tmp_path)
        return Keyring(private), Keyring(trusted=(public,))

    return new


def test_only_trusted_layers_load_and_the_others_are_named(fleet, keys):
    (writer, reader), (stranger, _) = keys(), keys()
    fleet.pod(kernels("unsigned")).save()
    missed = fleet.pod(keyring=reader).load()
    assert (missed.status, missed.reason, "is not signed" in missed.message) == ("miss", "LayerUntrusted", True)
    fleet.pod(kernels("strange"), keyring=stranger).save()
    fleet.pod(kernels("ours"), keyring=writer).save()
    for keyring in (writer, reader):
        pod = fleet.pod(keyring=keyring)
        assert (pod.load().reason, pod.files) == ("LayerUntrusted", kernels("ours"))
    assert len(fleet.warm_pod().files) == 9


def test_an_untrusted_version_does_not_keep_ours_from_being_saved(fleet, keys):
    writer, _ = keys()
    fleet.pod({"inductor/k": "evil"}).save()
    assert fleet.pod({"inductor/k": "good"}, keyring=writer).save().status == "saved"
    pod = fleet.pod(keyring=writer)
    pod.load()
    assert pod.files == {"inductor/k": b"good"}


def test_no_changed_byte_gets_other_content_through(fleet, keys, monkeypatch):
    monkeypatch.setattr("compilecache.store.layer.reader._PAUSES", (0,))
    writer, reader = keys()
    fleet.pod({"a/b": "content"}, keyring=writer).save()
    [layer], pod = fleet.layers, fleet.pod(keyring=reader, read_only=True)
    original = layer.read_bytes()
    for place in range(format.HEADER.size, len(original)):
        layer.write_bytes(original[:place] + bytes([original[place] ^ 1]) + original[place + 1 :])
        assert (pod.load().files, pod.files) == (0, {}), place


@pytest.mark.parametrize("change", ["content", "key", "generation"])
def test_a_signature_holds_only_for_its_own_content_key_and_generation(fleet, keys, change):
    writer, reader = keys()
    fleet.pod({"inductor/k": "good"}, keyring=writer).save()
    signed = fleet.layers[0].read_bytes()
    fleet.layers[0].unlink()
    key, generation = Key(KEY.factors | {"name": "tset"}) if change == "key" else KEY, 1 + (change == "generation")
    body = signed[: -format.TRAILER.size]
    signer, signature, size, _, *rest = format.TRAILER.unpack(signed[-format.TRAILER.size :])
    if change == "content":
        fleet.pod({"inductor/k": "evil"}).save()
        body = fleet.layers[0].read_bytes()[: -format.TRAILER.size]
        size = format.TRAILER.unpack(fleet.layers[0].read_bytes()[-format.TRAILER.size :])[2]
    else:
        body = body.replace(*{"key": (b"test", b"tset"), "generation": (b'tion":1', b'tion":2')}[change])
    pod = fleet.pod(key=key, keyring=reader, read_only=True)
    pod.cache.key_folder.add(
        generation, [body, format.TRAILER.pack(signer, signature, size, digest(body[-size:]), *rest)]
    )
    if change != "content":
        pod.cache.key_folder.add(generation, [signed])
    assert (pod.load().files, pod.files) == (0, {})
    assert pod.using(keyring=Keyring()).load().files == 1  # So the forgery is sound in all but its signature.


def test_compaction_signs_anew_only_what_it_has_verified(fleet, keys):
    (old, old_reader), (new, new_reader) = keys(), keys()
    fleet.pod(kernels("unsigned")).save()
    [unsigned] = fleet.layers
    for number in range(MAX_LAYERS):
        fleet.pod(kernels(number), keyring=old).save()
    assert len(fleet.layers) == MAX_LAYERS + 1
    fleet.pod(kernels("new"), keyring=Keyring(new.private_key, old_reader.trusted)).save()
    assert (len(fleet.layers), unsigned in fleet.layers) == (2, True)
    pod = fleet.pod(keyring=new_reader)  # The rotation is complete.
    assert (pod.load().files, "inductor/ab/unsigned-0.py" in pod.files) == (3 * MAX_LAYERS + 3, False)


def test_nobody_without_a_private_key_rewrites_signed_layers(fleet, keys):
    rings = [keys() for _ in range(MAX_LAYERS + 2)]
    for number, (writer, _) in enumerate(rings):
        fleet.pod(kernels(number), keyring=writer).save()
    before = fleet.layers
    for keyring in (Keyring(), Keyring(trusted=tuple(reader.trusted[0] for _, reader in rings))):
        upkeep.prune(fleet.pod().cache.backend, keyring, Retention())
    assert fleet.layers == before


def test_inheritance_takes_only_what_is_trusted_and_signs_it_for_the_new_key(fleet, keys):
    writer, reader = keys()
    heir = Key(KEY.factors | {"name": "heir"})
    fleet.pod(kernels("unsigned")).save()
    assert fleet.pod(key=heir, keyring=writer).load().differs == ()
    fleet.pod(kernels("ours"), keyring=writer).save()
    assert fleet.warm_pod(key=heir, keyring=writer).save().files == 3
    assert fleet.warm_pod(key=heir, keyring=reader, inherit=False).files == kernels("ours")


@pytest.mark.parametrize(
    ("making", "cause"),
    [
        ("true", "No such file"),
        ("mkdir key", "no private key"),
        ("openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out key", "not an Ed25519 key"),
        ("openssl genpkey -algorithm ed25519 -aes128 -pass pass:word -out key", "encrypted"),
    ],
)
def test_a_key_that_cannot_be_used_saves_nothing_and_trusts_nothing(fleet, tmp_path, making, cause):
    subprocess.run(making, shell=True, cwd=tmp_path, check=True)
    fleet.pod(kernels("unsigned")).save()
    pod = fleet.pod(kernels("a"), keyring=Keyring(str(tmp_path / "key")))
    saved = pod.save()
    assert (saved.reason, cause in saved.message, len(fleet.layers)) == ("SigningKeyUnusable", True, 1)
    assert (pod.load().reason, pod.files) == ("SigningKeyUnusable", kernels("a"))


def test_the_command_line_takes_keys_as_openssl_and_windows_write_them(tmp_path):
    script = "openssl genpkey -algorithm ed25519 -out key; openssl pkey -pubout -in key -out pub; sed -i 's/$/\r/' *"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    root = tmp_path / "root"
    flags = ["--store", tmp_path / "store", "--dir", root]
    write(root, kernels("a"))
    assert "no key to sign with" in cli_json("save", *flags, "--trusted-key", tmp_path / "pub")["message"]
    assert cli_json("save", *flags, "--signing-key", tmp_path / "key")["status"] == "saved"
    os.rename(root, tmp_path / "old")
    assert cli_json("load", *flags, "--trusted-key", new_signing_key(tmp_path)[1])["reason"] == "LayerUntrusted"
    assert cli_json("load", *flags, "--trusted-key", tmp_path / "pub")["reason"] == ""
    assert contents(root) == kernels("a")


@pytest.mark.parametrize("confined", [True, False])
def test_the_model_cannot_make_its_sidecar_publish_the_key(fleet, tmp_path, monkeypatch, confined):
    write(tmp_path / "secret", {"key.pem": "private"})
    pod = fleet.pod(kernels("a") | {"inductor/trap/key.pem": "7 bytes"}, confined=confined)
    trap, real_scan = pod.root / "inductor/trap", cache_root.scan
    os.utime(tmp_path / "secret/key.pem", ns=(0, (trap / "key.pem").stat().st_mtime_ns))

    def scan_and_swap(*arguments):
        monkeypatch.undo()
        tree = real_scan(*arguments)
        trap.rename(tmp_path / "away")
        trap.symlink_to(tmp_path / "secret")
        return tree

    monkeypatch.setattr(cache_root, "scan", scan_and_swap)
    pod.save()
    assert (b"private" in fleet.warm_pod().files.values()) == (not confined)
