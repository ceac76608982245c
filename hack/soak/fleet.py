"""The soak's CompileCaches and their workloads."""

from pathlib import Path

from hack.testbed import manifests, servers
from hack.testbed.cluster import run
from hack.testbed.space import PROGRAMS

MAX_SIZES = {"roomy": 1_000_000, "small": 400_000}  # The other two drop no key unless a fault does.
MODELS = 12


class Fleet:
    def __init__(self, space, server, dice):
        self.space, self.cluster, self.dice = space, space.cluster, dice
        self.testimony = self.cluster.volumes / f"{space.name}-testimony"
        self.testimony.mkdir()
        self.testimony.chmod(0o777)
        small, pid = self.cluster.folder / "small-volume", (self.cluster.folder / "pid").read_text().strip()
        self.small = Path(f"/proc/{pid}/root{small}")  # A private mount.
        self.folders = [self.cluster.volumes / f"{space.name}-roomy/roomy", self.small / "small"]
        self.caches = []
        key = run("openssl", "genpkey", "-algorithm", "ed25519").stdout
        bucket = {"url": f"s3://{servers.BUCKET}", "endpoint": server.endpoint, "secretName": "s3"}
        space.apply(space.claim("roomy"), space.claim("small", folder=small))
        space.apply(manifests.secret("s3", servers.WRITER), manifests.secret("signer", {"key.pem": key}))
        self.add("roomy", storage={"claimName": "roomy"}, liveSharing=True)
        self.add("small", storage={"claimName": "small"})
        self.add("bucket", storage={"bucket": bucket}, signing={"secretName": "signer"}, liveSharing=True)

    def add(self, name, **spec):
        retention = {"maxSize": str(MAX_SIZES.get(name, "100Gi"))}
        self.space.apply(manifests.compile_cache(name, retention=retention, **spec))
        self.caches.append(name)
        self.deploy(name)

    def deploy(self, name, model=None, replicas=None):
        container = {
            "command": ["python", "-c", (PROGRAMS / "witness.py").read_text()],
            "volumeMounts": [{"name": "testimony", "mountPath": "/testimony"}],
            "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 2},
        }
        volumes = [{"name": "testimony", "hostPath": {"path": str(self.testimony)}}]
        pod = {"volumes": volumes, "securityContext": {"runAsUser": 1000}}
        spec = self.space.stand_in(container, pod, MODEL=model or f"m{self.dice.randrange(MODELS)}")
        at_once = {"rollingUpdate": {"maxSurge": "100%"}}
        count = replicas or self.dice.randint(3, 6)
        self.space.apply(manifests.workload("Deployment", name, spec, name, replicas=count, strategy=at_once))

    def some_cache(self):
        return self.dice.choice(self.caches)

    def some_pod(self):
        return self.dice.choice(self.space.pods(self.some_cache()))["metadata"]["name"]

    def in_a_sidecar(self, script):
        return self.space.kubectl("exec", self.some_pod(), "-c", "compile-cache-save", "--", "sh", "-c", script).stdout
