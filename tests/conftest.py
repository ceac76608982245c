import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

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
    if item.path.name == "test_built_kit.py":  # So that one worker builds it.
        return "gpu-kit"
    return None


def turn_of(item):
    """Groups take longest. Stores and compilers run while the clusters boot, and quick tests fill the end."""
    if group_of(item):
        return 0
    if turn := {"stores": 1, "frameworks": 2}.get(item.path.parent.name):
        return turn
    return 3 if "cluster" in item.fixturenames else 4


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "cluster":
            item.add_marker(pytest.mark.cluster)
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=turn_of)


def pytest_collection_finish():
    gc.freeze()  # A failed load collects garbage, and would look through all of pytest's objects each time.


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)
