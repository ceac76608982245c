"""Set-ups in which our variables do not reach a compiler. We cannot mend those, but we can say so."""

import re
from collections.abc import Collection

from msgspec import Struct


class Gap(Struct, frozen=True):
    program: str  # A regex for the image and the command.
    unless: str  # One for those and the names of the variables.
    message: str


GAPS = (
    Gap(
        r"\bsshd( +-\w+)* +-\w*D",  # In the foreground, so it is the container's purpose.
        r"/etc/environment|SetEnv",
        "what sshd starts is not cached, since it gets none of our variables; "
        "run `env | grep /var/cache/compilecache >> /etc/environment` before sshd",
    ),
    # verl has turned it off against a corruption, so we do not turn it on.
    Gap(
        r"\bverl\.trainer|verlai/verl",
        r"VLLM_DISABLE_COMPILE_CACHE|rollout\.name=(?!vllm)|sft_trainer",
        "vLLM's graphs are not cached, since verl turns that off; set VLLM_DISABLE_COMPILE_CACHE=0 to turn it on",
    ),
    Gap(
        r"(?i)\A\S*maxtext|\bmaxtext[./][\w./]{0,60}(train|decode|maxengine)",
        r"M_JAX_CACHE_DIR|jax_cache_dir=\S*JAX_COMPILATION_CACHE_DIR",
        "JAX is not cached, since MaxText sets its folder; pass it jax_cache_dir=$(JAX_COMPILATION_CACHE_DIR)",
    ),
)


def gaps_in(program: str, variables: Collection[str]) -> list[str]:
    given = " ".join([program, *variables])
    return [gap.message for gap in GAPS if re.search(gap.program, program) and not re.search(gap.unless, given)]
