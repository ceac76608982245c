"""A few steps of data-parallel training under torch.compile, for torchrun."""

import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel

distributed.init_process_group("gloo")
torch.manual_seed(0)
layers = torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.LayerNorm(256), torch.nn.Linear(256, 8)
model = DistributedDataParallel(torch.compile(torch.nn.Sequential(*layers)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(200):
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
distributed.destroy_process_group()
