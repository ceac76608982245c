"""The kinds that we ask the API server for, and their paths."""

from msgspec import Struct

from compilecache.api import names


class Resource(Struct, frozen=True):
    group: str
    plural: str
    version: str = "v1"

    def path(self, namespace: str = "", name: str = "") -> str:
        api = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        return "/".join(filter(None, (api, namespace and f"namespaces/{namespace}", self.plural, name)))


CACHES = Resource(names.GROUP, names.PLURAL, names.VERSION)
PODS, CLAIMS, LIMIT_RANGES = Resource("", "pods"), Resource("", "persistentvolumeclaims"), Resource("", "limitranges")
QUOTAS = Resource("", "resourcequotas")
VOLUMES = Resource("", "persistentvolumes")
NAMESPACES = Resource("", "namespaces")
CONFIG_MAPS = Resource("", "configmaps")
SECRETS, EVENTS = Resource("", "secrets"), Resource("", "events")
LEASES = Resource("coordination.k8s.io", "leases")
STORAGE_CLASSES = Resource("storage.k8s.io", "storageclasses")
TOKEN_REVIEWS = Resource("authentication.k8s.io", "tokenreviews")
WEBHOOKS = Resource("admissionregistration.k8s.io", "mutatingwebhookconfigurations")
JOBS, SERVICES, NODES = Resource("batch", "jobs"), Resource("", "services"), Resource("", "nodes")
WORKLOADS = {
    "Deployment": Resource("apps", "deployments"),
    "StatefulSet": Resource("apps", "statefulsets"),
    "DaemonSet": Resource("apps", "daemonsets"),
    "Job": JOBS,
    "CronJob": Resource("batch", "cronjobs"),
}
