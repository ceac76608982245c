"""A training step on dynamic sizes, as an engine compiles them. Prints the gradient, and torch's count of hits."""

import json

import torch
from torch._dynamo.utils import counters

weights = torch.ones(5, 3, requires_grad=True)
torch.compile(lambda values: (values * values).sum(), dynamic=True)(weights).backward()
print(json.dumps({"gradient": weights.grad.sum().item(), "hits": counters["aot_autograd"]["autograd_cache_hit"]}))
