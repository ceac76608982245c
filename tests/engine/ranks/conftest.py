"""A job of three ranks, in both of its shapes."""

import pytest

from tests.engine.ranks.job import LEADER, key


@pytest.fixture(params=["one spec", "a leader with its own spec"])
def keys(request):
    return [key(0, **({} if request.param == "one spec" else LEADER)), key(1), key(2)]
