"""Names that appear on users' objects."""

GROUP = "compilecache.dev"
VERSION = "v1alpha1"
KIND = "CompileCache"
PLURAL = "compilecaches"

CACHE = f"{GROUP}/cache"  # The annotation that opts in, and the label that we answer it with.
CONTAINER = f"{GROUP}/container"
COPIED = f"{GROUP}/copied"  # On a pod template: which of the two annotations came from its owner.
NOT_INJECTED = f"{GROUP}/not-injected"  # A label with the reason, and an annotation with the message.

LOADER = "compile-cache-load"
SIDECAR = "compile-cache-save"

ROOT = "/var/cache/compilecache"
STATE_FOLDER = ".compilecache"  # In a cache root; ours, and never part of the cache.
STATE = f"{ROOT}/{STATE_FOLDER}"
STORE_MOUNT = "/mnt/compilecache/store"
POD_MOUNT = "/mnt/compilecache/pod"  # Holds "labels" and "token".
CONFIG_VARIABLE = "COMPILECACHE_POD"
OPERATOR_VARIABLE = "COMPILECACHE_OPERATOR"
TOKEN_AUDIENCE = GROUP

FRAMEWORK_NAMES = (
    *("inductor", "triton", "jax", "extensions", "vllm", "sglang"),
    *("flashinfer", "deepgemm", "tilelang", "cutedsl", "cuda"),
)
