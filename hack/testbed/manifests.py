"""Short ways to write Kubernetes objects."""

CACHE = "compilecache.dev/cache"
NAME = "cache"
# A local pod borrows this machine's /usr and Python in place of an image of several gigabytes.
LENT = "volume:lent*"


def compile_cache(name=NAME, **spec):
    key = spec.get("key", {})
    spec = {"storage": {"claimName": NAME}} | spec | {"key": key | {"ignore": [*key.get("ignore", ()), LENT]}}
    return {"apiVersion": "compilecache.dev/v1alpha1", "kind": "CompileCache", "metadata": {"name": name}, "spec": spec}


def claim_spec(storage_class, mode="ReadWriteMany"):
    return {"accessModes": [mode], "storageClassName": storage_class, "resources": {"requests": {"storage": "1Gi"}}}


def core(kind, name, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def config_map(name, data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def secret(name, files):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files}


def pod(name, spec, cache=NAME, **labels):
    metadata = {"name": name, "labels": {"app": name} | labels, "annotations": {CACHE: cache} if cache else {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def workload(kind, name, pod_spec, cache=NAME, **spec):
    """With the annotation on its own metadata, and not on its template."""
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec}
    if kind in ("Job", "CronJob"):
        job = {"template": template | {"spec": pod_spec | {"restartPolicy": "Never"}}}
        group, spec = "batch", ({"jobTemplate": {"spec": job}} if kind == "CronJob" else job) | spec
    else:
        group, spec = "apps", {"selector": {"matchLabels": {"app": name}}, "template": template} | spec
    metadata = {"name": name, "annotations": {CACHE: cache} if cache else {}}
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec}


def apart(app):
    """Affinity that puts an app's pods on different nodes."""
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
