"""numba_function.py TYPE...: prints Numba's own count of hits and builds."""

import json
import sys

import numba
import numpy


@numba.njit(cache=True)
def total(values):
    return (values * 2).sum()


for kind in sys.argv[1:]:
    assert total(numpy.arange(4, dtype=kind)) == 12
print(json.dumps({"hits": total.stats.cache_hits.total(), "builds": total.stats.cache_misses.total()}))
