import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from hack.testbed import servers
from tests.helpers import Fleet

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# No test may use the user's own settings, or fall back on a cloud's metadata service.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "COMPILECACHE_"))]:
    if name != "COMPILECACHE_TEST_NOTES":
        del os.environ[name]
os.environ["AWS_METADATA_ENDPOINT"] = os.environ["AZURE_MSI_ENDPOINT"] = "http://127.0.0.1:9"
os.environ["GCE_METADATA_HOST"] = os.environ["GCE_METADATA_IP"] = "127.0.0.1:9"

# Under nohup or `&` these are ignored, which children inherit and `run` respects. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

pytest_plugins = ["tests.shared_cluster"]


def group_of(item):
    """The tests of a group take turns on one worker. All others spread over every worker."""
    if item.get_closest_marker("disruptive"):  # Each needs the operator to itself.
        return "disruptive"
    if item.get_closest_marker("compiles"):  # Two at once would starve the other tests' pods.
        return "compiles"
    if "s3" in item.fixturenames or item.path.name == "test_conformance.py":  # Each worker would start a server.
        return "s3"
    return None


def turn_of(item):
    """Groups take longest. Compilers need not wait for the clusters to boot, and quick tests fill the end."""
    if group_of(item):
        return 0
    if item.path.parent.name == "frameworks":
        return 1
    return 2 if "cluster" in item.fixturenames else 3


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=turn_of)


def pytest_collection_finish():
    gc.freeze()  # A failed load collects garbage, and would look through all of pytest's objects each time.


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture(scope="session")
def s3():
    if not servers.program("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("NO S3 TEST RAN, because SeaweedFS is not installed")
    with servers.seaweedfs() as server:
        yield server


@pytest.fixture(scope="session")
def azure():
    if not servers.program("azurite-blob"):
        pytest.skip("Azurite is not on the PATH")
    with servers.azurite() as server:
        yield server
