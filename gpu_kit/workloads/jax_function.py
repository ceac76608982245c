"""Some layers of attention and their gradient, under jax.jit."""

import os

from answer import DEVICE, answer

os.environ["JAX_PLATFORMS"] = DEVICE  # Or it would fall back on the CPU.

import jax
import numpy

events: list[str] = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
# Another start may autotune to other kernels, and those must round alike.
jax.config.update("jax_default_matmul_precision", "highest")


def loss(layers: jax.Array, values: jax.Array) -> jax.Array:
    for weights in layers:
        projected = values @ weights
        values = jax.numpy.tanh(jax.nn.softmax(projected @ values.T) @ projected + values)
    return (values**2).mean()


random = numpy.random.default_rng(0)
layers, values = (random.standard_normal(shape, dtype="float32") / 16 for shape in ((4, 256, 256), (128, 256)))
gradient = numpy.asarray(jax.jit(jax.grad(loss))(layers, values))
answer(gradient[0, 0], hits=events.count("cache_hits"), builds=events.count("cache_misses"))
