"""Real object stores: SeaweedFS for S3, and Azurite. They listen on loopback, or inside the sealed cluster."""

import base64
import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hack.testbed.cluster import eventually, run
from hack.testbed.local import FOLDER

BUCKET, OPEN_BUCKET = "caches", "open"
WRITER = {"AWS_ACCESS_KEY_ID": "writer", "AWS_SECRET_ACCESS_KEY": "writer-secret"}
READER = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "reader-secret"}
AZURE = {"AZURE_STORAGE_ACCOUNT_NAME": "test", "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(b"test" * 8).decode()}


def program(name):
    return shutil.which(name, path=f"{FOLDER}/tools/bin:{os.environ['PATH']}")


def secret(folder, files):
    """As the kubelet would mount it."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(value)
    return folder


@dataclass
class Server:
    scheme: str
    endpoint: str
    credentials: dict
    folder: Path
    tls_endpoint: str = ""
    ca: str = ""

    def url(self, bucket=BUCKET, prefix=None, endpoint=None, credentials=None):
        """Of a new store."""
        folder = secret(self.folder / uuid.uuid4().hex, credentials or self.credentials)
        path = f"{bucket}/{prefix or folder.name}"
        return f"{self.scheme}://{path}?endpoint={endpoint or self.endpoint}&credentials={folder}"


@contextmanager
def seaweedfs(prefix=(), host="127.0.0.1"):
    """`prefix` is what a command needs in front of it to run where `host` is."""
    services = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with tempfile.TemporaryDirectory() as name, _free_ports(len(services) + 1) as free:
        folder = Path(name)
        ports = dict(zip([*services, "s3.port.https"], free, strict=True))
        (folder / "s3.json").write_text(json.dumps({"identities": _identities()}))
        flags = {
            **ports,
            "dir": folder,
            "ip": host,
            "ip.bind": host,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 2000,
            "volume.max": 100,
            "volume.minFreeSpace": "1MiB",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.cert.file": folder / "tls.crt",
            "s3.key.file": folder / "tls.key",
        }
        ca = make_certificate(folder, host)
        with running([*prefix], [program("weed"), "server", *(f"-{k}={v}" for k, v in flags.items())], folder):
            endpoint = f"http://{host}:{ports['s3.port']}"
            signed = ("--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(WRITER.values()))
            curl = (*prefix, "curl", "-sSf", "--noproxy", "*", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", *signed)
            (folder / "first").write_bytes(os.urandom(300_000))
            for bucket in (BUCKET, OPEN_BUCKET):
                eventually(lambda bucket=bucket: run(*curl, "-XPUT", f"{endpoint}/{bucket}"))
            for bucket in (BUCKET, OPEN_BUCKET) * 2:  # It holds one of its first writes for up to 15 seconds.
                eventually(lambda bucket=bucket: run(*curl, "-T", folder / "first", f"{endpoint}/{bucket}/first"))
            yield Server("s3", endpoint, WRITER, folder, f"https://{host}:{ports['s3.port.https']}", ca)


@contextmanager
def azurite():
    with tempfile.TemporaryDirectory() as name, _free_ports(1) as [port]:
        account = ":".join(AZURE.values())
        command = ["env", f"AZURITE_ACCOUNTS={account}", program("azurite-blob"), "--disableTelemetry", "--silent"]
        command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", name, "--skipApiVersionCheck"]
        with running([], command, Path(name)):
            endpoint = f"http://127.0.0.1:{port}/test"
            eventually(lambda: run(*_container_creation(endpoint)))
            yield Server("az", endpoint, AZURE, Path(name))


def _container_creation(endpoint):
    import hmac
    from email.utils import formatdate

    headers = [f"x-ms-date:{formatdate(usegmt=True)}", "x-ms-version:2023-11-03"]
    text = "\n".join(["PUT", *[""] * 11, *headers, f"/test/test/{BUCKET}", "restype:container"])
    signature = hmac.digest(base64.b64decode(AZURE["AZURE_STORAGE_ACCOUNT_KEY"]), text.encode(), "sha256")
    headers.append(f"Authorization: SharedKey test:{base64.b64encode(signature).decode()}")
    return "curl", "-sSf", "-XPUT", *(f"-H{header}" for header in headers), f"{endpoint}/{BUCKET}?restype=container"


@contextmanager
def running(prefix, command, folder):
    # It ends when its stdin closes, which also works across the cluster's namespaces, and if we are killed.
    script = 'cd "$0"; "$@" >log 2>&1 & read -r _; kill -9 $!; wait'
    with subprocess.Popen([*prefix, "sh", "-c", script, folder, *command], stdin=subprocess.PIPE):
        try:
            yield
        except Exception as error:
            error.add_note(f"The end of {command[0]}'s log:\n{(folder / 'log').read_text()[-2000:]}")
            raise


def _identities():
    def identity(keys, *actions):
        name, password = keys.values()
        return {"name": name, "credentials": [{"accessKey": name, "secretKey": password}], "actions": actions}

    anyone = {"name": "anonymous", "actions": [f"{action}:{OPEN_BUCKET}" for action in ("Read", "List", "Write")]}
    return [identity(WRITER, "Admin", "Read", "List", "Write"), identity(READER, "Read", "List"), anyone]


def make_certificate(folder, host):
    new = ("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2")
    run(*new, "-subj", "/CN=authority", "-keyout", folder / "ca.key", "-out", folder / "ca.crt")
    leaf = ("-addext", f"subjectAltName=IP:{host}", "-addext", "basicConstraints=CA:FALSE")
    issuer = ("-CA", folder / "ca.crt", "-CAkey", folder / "ca.key")
    run(*new, "-subj", "/CN=s3", *leaf, *issuer, "-keyout", folder / "tls.key", "-out", folder / "tls.crt")
    return (folder / "ca.crt").read_text()


@contextmanager
def _free_ports(count):
    """From below the range that connections take theirs from. A UDP socket on each keeps other tests off it."""
    with ExitStack() as stack:
        ports = []
        for port in range(20_000, 30_000):
            with suppress(OSError), ExitStack() as attempt:
                attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                socket.create_server(("127.0.0.1", port)).close()
                stack.push(attempt.pop_all())
                ports.append(port)
            if len(ports) == count:
                break
        yield ports


def reserved_port():
    """A socket that does not listen. While it is open, nobody is given its port, and a server can still take it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    holder.bind(("127.0.0.1", 0))
    return holder
