import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import Fleet

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    group = parser.getgroup("compilecache", "cluster tests on an existing cluster, in place of the throwaway one")
    group.addoption("--kube-context", help="the context to use; the tests install and uninstall compilecache there")
    group.addoption("--registry", help="where `make images` pushed the images")
    group.addoption("--image-tag", default="0.1.0")
    group.addoption("--storage-class", help="one that provisions ReadWriteMany volumes")
    group.addoption("--torch-image", default="", help="an image with torch and g++, for the story")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker owns the cluster, and mostly waits for it. The other runs the rest meanwhile."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("cluster" if "cluster" in item.fixturenames else "rest"))


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)
