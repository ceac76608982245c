"""Prints JAX's own count of hits and builds."""

import json
import sys

import jax
import numpy

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
for size in map(int, sys.argv[1:]):
    matrix = numpy.eye(size, dtype="float32")
    assert numpy.allclose(jax.jit(lambda x: jax.numpy.tanh(x @ x))(matrix), numpy.tanh(matrix))
print(json.dumps({"hits": events.count("cache_hits"), "builds": events.count("cache_misses")}))
