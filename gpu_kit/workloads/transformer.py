"""A transformer with random weights under torch.compile. It is Llama where transformers is installed."""

import argparse
import time
from importlib.util import find_spec

import operators
import torch
from answer import DEVICE, answer
from torch._dynamo.utils import counters

WIDTH, LAYERS, TOKENS = (512, 4, 256) if DEVICE == "cuda" else (32, 1, 8)
VOCABULARY, HEADS = 1024, 4
IS_LLAMA = bool(find_spec("transformers"))


def network() -> torch.nn.Module:
    if IS_LLAMA:
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "vocab_size": VOCABULARY}
        return LlamaForCausalLM(LlamaConfig(num_hidden_layers=LAYERS, num_attention_heads=HEADS, **sizes))
    # With an activation of our own, torch does not replace the layer by one fused call.
    layer = {"dropout": 0.0, "batch_first": True, "activation": torch.nn.functional.silu}
    layers = (torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, **layer) for _ in range(LAYERS))
    return torch.nn.Sequential(torch.nn.Embedding(VOCABULARY, WIDTH), *layers, torch.nn.Linear(WIDTH, VOCABULARY))


def forward(tokens: torch.Tensor) -> torch.Tensor:
    return torch.ops.kit.gate(model(tokens, use_cache=False).logits if IS_LLAMA else model(tokens))


def sample(values: torch.Tensor) -> list[float]:
    flat = values.detach().flatten()
    return flat[:: flat.numel() // 256 | 1].tolist()


def infer() -> list[float]:
    with torch.no_grad():
        return sample(compiled(batch))


def train() -> list[float]:
    torch.nn.functional.cross_entropy(compiled(batch).flatten(0, 1), batch.flatten()).backward()
    gradients = torch.cat([weights.grad.flatten() for weights in model.parameters()])
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return sample(gradients)


def has_cuda_graphs() -> bool:
    from torch._inductor.cudagraph_trees import get_manager

    return DEVICE == "cuda" and get_manager(0, create_if_none_exists=False) is not None


parser = argparse.ArgumentParser()
parser.add_argument("mode", choices=("inference", "training", "max-autotune"))
parser.add_argument("--gain", type=float, default=1)
options = parser.parse_args()
operators.GAIN *= options.gain

torch.manual_seed(0)
model = network().to(DEVICE).train(options.mode == "training")
batch = torch.randint(VOCABULARY, (2, TOKENS)).to(DEVICE)
compiled = torch.compile(forward, mode="max-autotune" if options.mode == "max-autotune" else None)
output, at = train() if options.mode == "training" else infer(), time.time()
notes = ["Llama" if IS_LLAMA else "torch's own layers"]
if options.mode == "max-autotune":
    infer()  # The second call records the CUDA graph, and the third replays it.
    output = infer()
    notes += [] if has_cuda_graphs() else ["no CUDA graphs"]

caches = {"aot_autograd": "autograd_cache", "inductor": "fxgraph_cache"}
hits = sum(counters[part][f"{cache}_hit"] for part, cache in caches.items())
builds = sum(counters[part][f"{cache}_{kind}"] for part, cache in caches.items() for kind in ("miss", "bypass"))
answer(output, hits=hits, builds=builds, at=at, note=", ".join(notes))
