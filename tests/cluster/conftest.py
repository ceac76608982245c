import os

import pytest

from hack.testbed import local
from hack.testbed.cluster import SYSTEM, Cluster
from hack.testbed.space import new_space


@pytest.fixture(scope="session")
def cluster(request):
    option = request.config.getoption
    if context := option("--kube-context"):
        if not (option("--registry") and option("--storage-class")):
            pytest.exit("--kube-context needs --registry and --storage-class")
        flags = ("--registry", "--image-tag", "--storage-class", "--torch-image")
        opened = Cluster((), context, *map(option, flags)).connected()
    elif obstacle := local.obstacle():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"NO CLUSTER TEST RAN, because {obstacle}")
    else:
        opened = local.local_cluster()
    with opened as cluster:
        if context and cluster.items("mutatingwebhookconfigurations", label="app.kubernetes.io/name=compilecache"):
            pytest.exit(f"compilecache is installed in {context} already, and the tests would disrupt it")
        cluster.install()
        yield cluster
        if context:
            cluster.helm("uninstall", "compilecache")


@pytest.fixture
def local_only(cluster):
    if not cluster.volumes:
        pytest.skip("it reaches into the throwaway cluster's nodes or volumes")


@pytest.fixture
def space(cluster, request):
    with new_space(cluster) as space:
        failures = request.session.testsfailed
        yield space
        if request.session.testsfailed > failures:
            print(space.kubectl("get", "pods,pvc,events", "-o", "wide").stdout)
            print(space.kubectl("get", "cc", "-o", "yaml").stdout)
            print(
                cluster.kubectl("logs", "-n", SYSTEM, "-l", "app.kubernetes.io/name=compilecache", check=False).stdout
            )
