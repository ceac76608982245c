"""warp_kernels.py FACTOR...: prints how many modules Warp says that it has found in its cache, and compiled."""

import contextlib
import io
import json
import sys

import warp


def scaling(factor):
    @warp.kernel(module="unique", enable_backward=False)
    def scale(values: warp.array(dtype=int)):
        values[warp.tid()] *= factor

    return scale


with contextlib.redirect_stdout(io.StringIO()) as log:
    for factor in map(int, sys.argv[1:]):
        values = warp.array([1, 2], dtype=int, device="cpu")
        warp.launch(scaling(factor), 2, [values], device="cpu")
        assert values.numpy().tolist() == [factor, 2 * factor]
print(json.dumps({"hits": log.getvalue().count("(cached)"), "builds": log.getvalue().count("(compiled)")}))
