"""Servers last until a worker has left this package, since an idle SeaweedFS takes 3% of a core."""

import os

import pytest

from hack.testbed import servers


@pytest.fixture(scope="package")
def s3():
    if not servers.program("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("NO S3 TEST RAN, because SeaweedFS is not installed")
    with servers.seaweedfs() as server:
        yield server


@pytest.fixture(scope="package")
def azure():
    if not servers.program("azurite-blob"):
        pytest.skip("Azurite is not on the PATH")
    with servers.azurite() as server:
        yield server
