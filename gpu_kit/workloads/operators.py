"""A custom operator. A graph holds its GAIN, and torch's own key does not, so a stale graph gives other outputs."""

import torch

GAIN = 1.0

_library = torch.library.Library("kit", "DEF")
_library.define("gate(Tensor values) -> Tensor")
_library.impl("gate", lambda values: torch.tanh(values) * GAIN, "CompositeImplicitAutograd")
