import pytest

from tests.engine.ranks.job import key


@pytest.fixture
def keys():
    return [key(number) for number in range(3)]
