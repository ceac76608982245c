"""fetch_model.py FOLDER: a small chat model, whole and cut to its first two layers."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

for folder, changes in (("whole", {}), ("two-layers", {"num_hidden_layers": 2})):
    AutoModelForCausalLM.from_pretrained(NAME, **changes).save_pretrained(f"{sys.argv[1]}/{folder}")
    AutoTokenizer.from_pretrained(NAME).save_pretrained(f"{sys.argv[1]}/{folder}")
