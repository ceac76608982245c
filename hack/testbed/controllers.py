"""Stand-ins for the controllers of LeaderWorkerSet, JobSet, KServe and KubeRay. They mark pods as the real ones do.

The CRDs take any spec. CRD_FOLDER names a folder with the projects' own, which then validate and default it.
"""

import copy
import hashlib
import json
import os
import threading
from contextlib import contextmanager, suppress

from hack.testbed.cluster import CommandError, eventually, path_of

LWS, JOBSET, KSERVE = "leaderworkerset.sigs.k8s.io", "jobset.sigs.k8s.io", "serving.kserve.io"


def with_marks(template, labels, annotations=(), **variables):
    marked = copy.deepcopy(template)
    metadata = marked.setdefault("metadata", {})
    metadata["labels"] = metadata.get("labels", {}) | labels
    metadata["annotations"] = metadata.get("annotations", {}) | dict(annotations)
    for container in marked["spec"]["containers"]:
        container["env"] = [*({"name": n, "value": v} for n, v in variables.items()), *container.get("env", ())]
    return marked


def leader_worker_set(name, spec):
    group = spec["leaderWorkerTemplate"]
    revision, size = hashlib.sha256(json.dumps(group).encode()).hexdigest()[:10], str(group["size"])
    for replica in map(str, range(spec["replicas"])):
        leader = f"{name}-{replica}"
        for index in map(str, range(group["size"])):
            is_leader = index == "0"
            own = {"name": name, "group-index": replica, "worker-index": index, "template-revision-hash": revision}
            pod = with_marks(
                group["leaderTemplate" if is_leader else "workerTemplate"],
                {f"{LWS}/{label}": value for label, value in own.items()},
                {f"{LWS}/size": size} | ({} if is_leader else {f"{LWS}/leader-name": leader}),
                LWS_LEADER_ADDRESS=f"{leader}.{name}",
                LWS_GROUP_SIZE=size,
                LWS_WORKER_INDEX=index,
            )
            pod["metadata"]["name"] = leader if is_leader else f"{leader}-{index}"
            yield "pods", pod


def job_set(name, spec):
    for job in spec["replicatedJobs"]:
        for index in map(str, range(job["replicas"])):
            own = {"jobset-name": name, "replicatedjob-name": job["name"], "job-index": index}
            labels = {f"{JOBSET}/{label}": value for label, value in own.items()}
            template = with_marks(job["template"]["spec"]["template"], labels)
            job_spec = job["template"]["spec"] | {"completionMode": "Indexed", "template": template}
            yield "jobs", {"metadata": {"name": f"{name}-{job['name']}-{index}", "labels": labels}, "spec": job_spec}


def inference_service(name, spec):
    predictor = dict(spec["predictor"])
    labels = {f"{KSERVE}/inferenceservice": name}
    metadata = {part: predictor.pop(part, {}) for part in ("labels", "annotations")}
    replicas, _ = predictor.pop("minReplicas"), predictor.pop("maxReplicas", None)
    template = with_marks({"metadata": metadata, "spec": predictor}, labels, INFERENCE_SERVICE_NAME=name)
    deployment = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    yield "deployments", {"metadata": {"name": f"{name}-predictor"}, "spec": deployment}


def ray_cluster(name, spec):
    head = spec["headGroupSpec"] | {"groupName": "headgroup", "replicas": 1}
    for node_type, group in (("head", head), *(("worker", group) for group in spec["workerGroupSpecs"])):
        labels = {"ray.io/cluster": name, "ray.io/node-type": node_type, "ray.io/group": group["groupName"]}
        for number in range(group["replicas"]):
            pod = with_marks(group["template"], labels, RAY_ADDRESS=f"{name}-head-svc:6379")
            pod["metadata"]["name"] = f"{name}-{group['groupName']}-{number}"
            yield "pods", pod


KINDS = {
    "LeaderWorkerSet": ("leaderworkerset.x-k8s.io/v1", leader_worker_set),
    "JobSet": ("jobset.x-k8s.io/v1alpha2", job_set),
    "InferenceService": (f"{KSERVE}/v1beta1", inference_service),
    "RayCluster": ("ray.io/v1", ray_cluster),
}


def custom(kind, name, spec):
    return {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": {"name": name}, "spec": spec}


@contextmanager
def controller(space, kind):
    """Runs the stand-in for one kind in one namespace. Yields a function that lists that kind's objects."""
    api_version, children = KINDS[kind]
    plural, cluster = f"{kind.lower()}s", space.cluster
    install(cluster, kind)
    stop, seen, failures = threading.Event(), set(), []

    def listed():
        return cluster.request("GET", f"/apis/{api_version}/namespaces/{space.name}/{plural}")["items"]

    def create_children(found):
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}
        for resource, child in children(name, found["spec"]):
            child["metadata"]["ownerReferences"] = [owner | {"controller": True, "blockOwnerDeletion": True}]
            cluster.request("POST", path_of(resource, space.name), child)

    def reconcile():
        while not stop.wait(0.5):
            with suppress(CommandError):  # The API server may not serve the new kind yet.
                for found in (each for each in listed() if each["metadata"]["uid"] not in seen):
                    seen.add(found["metadata"]["uid"])
                    try:
                        create_children(found)
                    except CommandError as error:
                        failures.append(error)

    (thread := threading.Thread(target=reconcile)).start()
    try:
        yield listed
    finally:
        stop.set()
        thread.join()
        assert not failures, failures


def install(cluster, kind):
    (group, version), plural = KINDS[kind][0].split("/"), f"{kind.lower()}s"
    name = f"{plural}.{group}"
    if folder := os.environ.get("CRD_FOLDER"):
        with open(f"{folder}/{group}_{plural}.yaml") as file:
            definition = file.read()
    else:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        definition = json.dumps(header | {"metadata": {"name": name}, "spec": spec})
    created = cluster.kubectl("create", "-f", "-", stdin=definition, check=False)
    assert created.returncode == 0 or "AlreadyExists" in created.stderr, created.stderr
    eventually(lambda: cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}"))  # It fails on no status.
