"""Makes the CompileCache that an annotation names, from the chart's `defaults`. It never changes one that exists."""

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.api.status import Reason
from compilecache.controller.cluster import Cluster
from compilecache.injection.model import DeclinedError
from compilecache.kube import resources
from compilecache.kube.client import ApiError
from compilecache.support.objects import Object, cloned, dig

_MOST_IN_A_NAMESPACE = 100  # Whoever may create pods could otherwise fill etcd through us.


async def create(cluster: Cluster, defaults: Object, namespace: str, name: str, dry_run: bool) -> CompileCache | None:
    """Creates it, or in a dry run returns what would be made. Raises DeclinedError."""
    failure = f"there is no CompileCache {name}, and none could be made from the chart's defaults"
    if len(cluster.caches.within(namespace)) >= _MOST_IN_A_NAMESPACE:
        raise DeclinedError(Reason.CACHE_NOT_FOUND, f"{failure}: the namespace has {_MOST_IN_A_NAMESPACE} already")
    body = {
        **names.TYPE,
        "metadata": {"name": name, "labels": {names.FROM_DEFAULTS: "true"}},
        "spec": _spec_for(namespace, defaults),
    }
    path, strict = resources.CACHES.path(namespace), {"fieldValidation": "Strict"}
    try:
        planned = await cluster.kube.create(path, body, CompileCache, strict | {"dryRun": "All"})
        if not planned.spec.signing and (signed := await cluster.signed_stores.signed_as(planned)):
            cause = f"they lack the signing that {signed} had. Create it yourself, with or without spec.signing"
            raise DeclinedError(Reason.CACHE_NOT_FOUND, f"{failure}: {cause}")
        return planned if dry_run else await cluster.kube.create(path, body, CompileCache, strict)
    except ApiError as error:
        if error.status != 409:
            raise DeclinedError(Reason.CACHE_NOT_FOUND, f"{failure}: {error}") from None
    return await cluster.kube.get(resources.CACHES.path(namespace, name), CompileCache)


def _spec_for(namespace: str, defaults: Object) -> Object:
    spec = cloned(defaults)
    if url := dig(spec, "storage", "bucket", "url"):
        spec["storage"]["bucket"]["url"] = f"{url.rstrip('/')}/{namespace}"
    return spec
