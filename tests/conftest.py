import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import Fleet

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


pytest_plugins = ["tests.shared_cluster"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Cluster tests mostly wait, so they spread over the workers. The rest want a core, so they keep to one."""
    for item in items:
        if "cluster" not in item.fixturenames or item.get_closest_marker("compiles"):
            item.add_marker(pytest.mark.xdist_group("compute"))
        elif item.get_closest_marker("disruptive"):
            item.add_marker(pytest.mark.xdist_group("disruptive"))


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)
