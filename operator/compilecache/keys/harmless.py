"""The settings of each serving engine that change nothing it compiles, and so stay out of a pod's key.

They are from the source of vLLM (up to 0.36) and SGLang 1.0: the options of their HTTP servers, logs, metrics and
traces, and what vLLM leaves out of its own key. Whatever is not here counts.
"""

import re
from sys import maxsize

from msgspec import Struct

from compilecache.keys.key import matches_any


class Engine(Struct, frozen=True):
    """One engine's harmless settings. Each field holds names, separated by white space. Flags have no dashes."""

    options: str = ""  # Flags that take a value.
    switches: str = ""  # Flags that take none.
    variables: str = ""  # A final * stands for any ending.
    lists: str = ""  # Options that take several values in this engine.
    launched_by: str = ""  # A regex for how the image and the words begin, which shows it to be this engine.


VLLM = Engine(
    options="""
        host port grpc-port uds root-path served-model-name api-key hf-token shutdown-timeout
        ssl-keyfile ssl-certfile ssl-ca-certs ssl-cert-reqs ssl-ciphers allowed-origins allowed-methods allowed-headers
        h11-max-incomplete-event-size h11-max-header-count sse-keep-alive-interval
        master-port data-parallel-rpc-port data-parallel-supervisor-port
        chat-template chat-template-content-format response-role tool-call-parser
        log-level uvicorn-log-level log-config-file max-log-len disable-access-log-for-endpoints
        otlp-traces-endpoint collect-detailed-traces show-hidden-metrics-for-version kv-cache-metrics-sample
    """,
    switches="""
        allow-credentials enable-ssl-refresh enable-request-id-headers disable-fastapi-docs enable-offline-docs
        enable-auto-tool-choice enable-prompt-tokens-details enable-force-include-usage enable-tokenizer-info-endpoint
        enable-log-requests disable-log-requests enable-log-outputs enable-log-deltas log-error-stack
        disable-log-stats disable-uvicorn-access-log aggregate-engine-logging enable-logging-iteration-details
        enable-server-load-tracking enable-per-request-metrics kv-cache-metrics enable-mfu-metrics
    """,
    variables="""
        VLLM_HOST_IP VLLM_PORT VLLM_DP_MASTER_IP VLLM_DP_MASTER_PORT VLLM_NIXL_SIDE_CHANNEL_HOST VLLM_RPC_BASE_PATH
        VLLM_API_KEY S3_ACCESS_KEY_ID S3_SECRET_ACCESS_KEY AZURE_STORAGE_SAS_TOKEN AZURE_STORAGE_ACCOUNT_KEY
        VLLM_LOGGING_* VLLM_LOG_STATS_INTERVAL VLLM_DEBUG_LOG_API_SERVER_RESPONSE VLLM_REQUEST_BODY_LOG_LEVEL
        NO_COLOR FORCE_COLOR VLLM_NO_USAGE_STATS VLLM_DO_NOT_TRACK DO_NOT_TRACK VLLM_USAGE_STATS_SERVER
        VLLM_HTTP_TIMEOUT_KEEP_ALIVE VLLM_HTTP_MAX_REQUEST_BODY_SIZE VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS
        VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS VLLM_IMAGE_FETCH_TIMEOUT VLLM_VIDEO_FETCH_TIMEOUT VLLM_AUDIO_FETCH_TIMEOUT
    """,
    lists="served-model-name api-key collect-detailed-traces",
    launched_by=r"(?=[^\n]*/vllm-openai)[^\n]*\n\n|[^\n]*\n.*\bvllm(\s+serve|\.entrypoints\S{0,200})\s",
)

SGLANG = Engine(
    options="""
        host port grpc-port nccl-port disaggregation-bootstrap-port fastapi-root-path
        served-model-name api-key admin-api-key ssl-keyfile ssl-certfile ssl-ca-certs ssl-keyfile-password
        chat-template completion-template tool-call-parser watchdog-timeout soft-watchdog-timeout dist-timeout
        log-level log-level-http log-requests-level log-requests-format decode-log-interval crash-dump-folder
        otlp-traces-endpoint otlp-service-name extra-metric-labels export-metrics-to-file-dir
    """,
    switches="""
        enable-ssl-refresh enable-cache-report log-requests enable-request-time-stats-logging
        enable-metrics enable-metrics-for-all-schedulers enable-mfu-metrics export-metrics-to-file enable-trace
    """,
    variables="""
        SGLANG_HOST_IP SGLANG_PORT SGLANG_GRPC_PORT SGLANG_ADMIN_API_KEY SGLANG_LOGGING_CONFIG_PATH
        SGLANG_LOG_MS SGLANG_LOG_GC SGLANG_LOG_REQUEST_* SGLANG_LOG_SCHEDULER_STATUS_* SGLANG_OTLP_EXPORTER_*
    """,
)

# The libraries that both use to fetch models and to send traces.
LIBRARIES = Engine(variables="HF_TOKEN HUGGING_FACE_HUB_TOKEN OTEL_*")

ENGINES = (VLLM, SGLANG, LIBRARIES)

_VALUES_TAKEN = {name: 1 for engine in ENGINES for name in engine.options.split()} | {
    spelling: 0 for engine in ENGINES for name in engine.switches.split() for spelling in (name, f"no-{name}")
}
HARMLESS_VARIABLES = tuple(name for engine in ENGINES for name in engine.variables.split())
_VARIABLES = re.compile("|".join(name.replace("*", ".*") for name in HARMLESS_VARIABLES))
_ENTRY_POINT = re.compile(r"(^|[\s/])(vllm|sglang)\s+serve\b|-m\s+(vllm\.entrypoints\.|sglang\.launch_server\b)")


def is_checked_engine(image: str, command: list[str], arguments: list[str]) -> bool:
    """Whether it starts vLLM or SGLang themselves, whose handwritten kernels we have read."""
    return bool(_ENTRY_POINT.search(" ".join(command + arguments))) or ("/vllm-openai" in image and not command)


class HarmlessSettings:
    """What stays out of one container's key. It applies whatever the image, since engines are often wrapped."""

    def __init__(self, launch: str, counted: tuple[str, ...]) -> None:
        """`launch` is the image, the command and the arguments, on a line each. `counted` is `key.count`."""
        self._counted = counted
        launched = (engine for engine in ENGINES if engine.lists and re.match(engine.launched_by, launch, re.S))
        self._lists = {name for engine in launched for name in engine.lists.split()}

    def values_of(self, flag: str) -> int | None:
        """Returns how many words a harmless flag takes at most, or None for a flag that counts."""
        name = flag.removeprefix("--").replace("_", "-")
        if matches_any(f"arg:{flag}", self._counted) or matches_any(f"arg:--{name}", self._counted):
            return None
        return maxsize if name in self._lists else _VALUES_TAKEN.get(name)

    def has_variable(self, name: str) -> bool:
        return bool(_VARIABLES.fullmatch(name)) and not matches_any(f"env:{name}", self._counted)
