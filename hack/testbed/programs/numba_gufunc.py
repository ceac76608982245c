"""A gufunc has two entries, which name each other by a counter of the process that made them.

numba_gufunc.py [OTHER]  with an argument, another function is compiled first
"""

import json
import sys

import numpy
from numba import guvectorize, njit


@njit(cache=True)
def bump(x):
    return x + 1


def triple(values, tripled):
    for index in range(len(values)):
        tripled[index] = values[index] * 3


if sys.argv[1:]:
    bump(1)
print(json.dumps(guvectorize(["void(f8[:], f8[:])"], "(n)->(n)", cache=True)(triple)(numpy.ones(2)).tolist()))
