"""Warms one workload on one kind of node: checks what can be checked ahead, and then runs a Job or a copy."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec import structs

from compilecache.api import names
from compilecache.api.resource import CompileCache
from compilecache.cli.cluster.access import Cluster
from compilecache.cli.cluster.helper.spec import sample_pods
from compilecache.cli.cluster.temporary_job import TemporaryJob, TemporaryWorkload, temporary_owner
from compilecache.cli.commands.warm import checks, references
from compilecache.cli.commands.warm.custom_kinds import hosts_of, plan_a_copy
from compilecache.cli.commands.warm.outcome import CannotWarmError, NotStartedError, WarmUpResult
from compilecache.cli.commands.warm.plan import plan, template_of
from compilecache.cli.commands.warm.warm_up import WarmUp
from compilecache.cli.manifests.reading import Manifest, of_kind
from compilecache.injection.copies import name_of
from compilecache.injection.inject import wanted_cache
from compilecache.kube import resources
from compilecache.protocol.pod_config import PodConfig
from compilecache.support.objects import Object, dig, mapped
from compilecache.support.quantities import counted


class Attempt:
    """Its methods raise WarmUpError, ClusterError or InputError."""

    def __init__(
        self,
        cluster: Cluster,
        workload: Manifest,
        manifests: list[Manifest],
        selector: dict[str, str],
        options: Namespace,
        show: Callable[[str], None],
    ) -> None:
        self._cluster, self._workload, self._manifests = cluster, workload, manifests
        self._selector, self._options, self._show = selector, options, show
        self._suffix = f"warm-{os.urandom(3).hex()}"
        self._copies: dict[str, Object] = {}  # Of ConfigMaps, by their real names.

    def with_a_job(self) -> WarmUpResult:
        cluster, options, body = self._cluster, self._options, self._workload.body
        with self._workload.must_be_valid():
            name = wanted_cache(template_of(body)) or ""
        cache, services = self._cache(name), self._services()
        rank_label = cache.spec.key.rank_label if cache else ""
        with self._workload.must_be_valid():
            planned = plan(body, services, self._selector, dict(options.label), rank_label)
        self._copy_config_maps(planned.job)
        is_indexed = bool(dig(planned.job, "spec", "completionMode"))
        pod, config = checks.admitted(cluster, planned.pod, planned.real_pod, may_be_a_rank=is_indexed)
        if cache and planned.size == 1 and not options.exec and (key := checks.key_in_use(cluster, cache, pod, config)):
            return WarmUpResult("warm", f"key {key} is warm already, and in use", keys=[key])
        if options.dry_run:
            return _planned(planned.size)

        def run() -> WarmUpResult:
            with TemporaryJob(cluster, planned.job, options.orphan_timeout) as job:
                if planned.peers:
                    job.create_its_own(
                        resources.SERVICES, planned.peers | {"metadata": {"name": name_of(planned.peers)}}
                    )
                warm_up = WarmUp(cluster, job, planned.size, planned.ends_by_itself, options.timeout, self._show)
                result = warm_up.run(options.exec)
            if cache and not config.observed.is_in_the_spec:
                checks.check_the_real_pods(cluster, cache, pod, warm_up.observed)
            return self._with_assumptions(result, pod, config)

        with ExitStack() as stack:
            if self._copies:
                stack.enter_context(self._owner(planned.pod["spec"]))
            try:
                return run()
            except NotStartedError as error:  # The kubelet would try a real pod's container again.
                self._show(f"{error}; trying once more")
                return run()

    def with_a_copy(self) -> WarmUpResult:
        cluster, options, services = self._cluster, self._options, self._services()
        with self._workload.must_be_valid():
            planned = plan_a_copy(self._workload.body, services, self._selector, dict(options.label), self._suffix)
        cache = self._cache(planned.cache)
        self._refuse_hosts_in_config_maps()
        self._copy_config_maps(planned.body)
        admitted = [checks.admitted(cluster, own, real, may_be_a_rank=True) for own, real in planned.pairs]
        if not admitted and not (cache and cache.writes):
            raise CannotWarmError(f"CompileCache {planned.cache} does not exist, or does not write")
        cluster.create(planned.resource, planned.body, {"dryRun": "All"})
        if options.dry_run:
            return _planned(planned.size)
        *_, locked_down = sample_pods(cache.status.agent_image if cache else "", "owner", {}).values()
        with (
            self._owner((planned.pairs[0][0] if admitted else locked_down)["spec"]) as owner,
            TemporaryWorkload(cluster, owner, planned.resource, planned.body, planned.name_label) as copy,
        ):
            warm_up = WarmUp(cluster, copy, planned.size, planned.ends_by_itself, options.timeout, self._show)
            result = warm_up.run(options.exec)
        return self._with_assumptions(result, *admitted[0]) if admitted else result

    def _refuse_hosts_in_config_maps(self) -> None:
        hosts = hosts_of(self._workload.body)
        for name in references.config_maps_of(self._workload.body):
            coming = self._coming("ConfigMap", name)
            found = coming[-1].body if coming else self._cluster.get(resources.CONFIG_MAPS, name)
            if any(hosts.search(str(text)) for text in mapped(found, "data").values()):
                raise CannotWarmError(f"the ConfigMap {name} names its pods' hosts, so a copy would join the real ones")

    def _cache(self, name: str) -> CompileCache | None:
        live, coming = self._cluster.cache(name) if name else None, self._coming(names.KIND, name)
        checks.check_cache(live, coming[-1].parse(CompileCache) if coming else None)
        return live

    def _services(self) -> list[Object]:
        return self._cluster.find(resources.SERVICES) + [each.body for each in self._coming("Service")]

    def _coming(self, kind: str, name: str | None = None) -> list[Manifest]:
        namespace = dig(self._workload.body, "metadata", "namespace") or self._options.namespace
        return of_kind(self._manifests, kind, namespace, name)

    def _copy_config_maps(self, workload: Object) -> None:
        self._copies = references.copies_for(self._cluster, workload, self._coming("ConfigMap"), self._suffix)
        references.point_at(self._copies, workload)

    @contextmanager
    def _owner(self, pod_spec: Object) -> Iterator[TemporaryJob]:
        """Yields the owner of the ConfigMaps' copies. They exist before any pod does, or one might start without."""
        with temporary_owner(self._cluster, pod_spec, self._options.orphan_timeout) as owner:
            for copy in self._copies.values():
                owner.create_its_own(resources.CONFIG_MAPS, copy)
            yield owner

    def _with_assumptions(self, result: WarmUpResult, pod: Object, config: PodConfig) -> WarmUpResult:
        given = [*(found.body for found in self._coming("ConfigMap")), *self._copies.values()]
        parts = checks.assumptions(pod, config, set(map(name_of, given)))
        return structs.replace(result, message="; ".join([result.message, *parts]))


def _planned(pods: int) -> WarmUpResult:
    return WarmUpResult("planned", f"would run {counted(pods, 'pod')}")
