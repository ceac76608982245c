"""The settings that change nothing compiled, and so stay out of a pod's key. Whatever is not here counts.

The engines' are from the source of vLLM (up to 0.36) and SGLang 1.0: the options of their HTTP servers, logs, metrics
and traces, and what vLLM leaves out of its own key.
"""

import re
from collections.abc import Collection
from sys import maxsize

from msgspec import Struct

from compilecache.keys.arguments import ValuesOf
from compilecache.keys.key import matches_any


class Engine(Struct, frozen=True):
    """One engine's harmless settings. Each field holds names, separated by white space. Flags have no dashes."""

    options: str = ""  # Flags that take a value.
    switches: str = ""  # Flags that take none.
    variables: str = ""  # A final * stands for any ending.
    lists: str = ""  # Options that take several values in this engine.
    launched_by: str = ""  # A regex for how the image and the words begin, which shows it to be this engine.
    # Flags that another program may well compile with. They are harmless only in a command that `runs` matches.
    own_options: str = ""
    own_switches: str = ""
    runs: str = ""
    image: str = ""  # One whose entry point is such a command.
    # A variable with which it keeps files that depend on its own flags, and the pattern of those files.
    keeps_more: tuple[str, str] = ("", "")


_PYTHON_MODULE = r"python[\d.]* (-u )?-m "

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
    own_options="""
        gpu-memory-utilization kv-cache-memory kv-cache-memory-bytes num-gpu-blocks-override prefix-caching-hash-algo
        seed tokenizer tokenizer-mode tokenizer-revision load-format download-dir allowed-local-media-path
        scheduling-policy stream-interval long-prefill-token-threshold max-num-queued-reqs max-num-queued-tokens
        mm-processor-cache-gb
    """,
    own_switches="enable-prefix-caching async-scheduling",
    runs=rf"vllm serve|{_PYTHON_MODULE}vllm\.entrypoints\.\S+",
    image="/vllm-openai",
    keeps_more=("VLLM_ENABLE_STARTUP_PLAN", "vllm/startup_plan/"),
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
    # Its own key holds no flag at all, so these are the ones that no layer or compiler reads. Some layers size their
    # buffers by --mem-fraction-static.
    own_options="""
        random-seed stream-interval schedule-policy schedule-conservativeness max-queued-requests download-dir
        tokenizer-path tokenizer-mode
    """,
    runs=rf"sglang serve|{_PYTHON_MODULE}sglang\.launch_server",
)

# The libraries that both use to fetch models and to send traces.
LIBRARIES = Engine(variables="HF_TOKEN HUGGING_FACE_HUB_TOKEN OTEL_*")

# What platforms add to every pod.
LOGS = Engine(
    variables="""
        NCCL_DEBUG NCCL_DEBUG_* UCX_LOG_LEVEL FI_LOG_LEVEL GLOG_v GLOG_minloglevel TF_CPP_MIN_LOG_LEVEL
        TORCH_CPP_LOG_LEVEL TORCH_DISTRIBUTED_DEBUG TORCH_SHOW_CPP_STACKTRACES
        TRANSFORMERS_VERBOSITY HF_HUB_VERBOSITY HF_HUB_DISABLE_PROGRESS_BARS HF_HUB_DISABLE_TELEMETRY TQDM_DISABLE
        PYTHONUNBUFFERED PYTHONFAULTHANDLER LOG_LEVEL LOGLEVEL RUST_LOG
    """
)
TRACING = Engine(
    variables="""
        TRACEPARENT TRACESTATE SENTRY_* JAEGER_* NEW_RELIC_*
        DD_ENV DD_SERVICE DD_VERSION DD_TAGS DD_AGENT_HOST DD_ENTITY_ID DD_EXTERNAL_ENV DD_API_KEY DD_SITE
        DD_TRACE_* DD_LOGS_* DD_DOGSTATSD_* DD_INSTRUMENTATION_*
    """
)
# Not those through which a tracker hands a run its settings, such as a sweep's.
TRACKERS = Engine(
    variables="""
        WANDB_API_KEY WANDB_BASE_URL WANDB_ENTITY WANDB_PROJECT WANDB_NAME WANDB_NOTES WANDB_TAGS WANDB_RUN_ID
        WANDB_RUN_GROUP WANDB_JOB_TYPE WANDB_MODE WANDB_DIR WANDB_SILENT
        MLFLOW_TRACKING_* MLFLOW_EXPERIMENT_* MLFLOW_RUN_ID
        COMET_API_KEY COMET_WORKSPACE COMET_PROJECT_NAME COMET_EXPERIMENT_KEY
        NEPTUNE_API_TOKEN NEPTUNE_PROJECT NEPTUNE_CUSTOM_RUN_ID CLEARML_API_*
    """
)

ENGINES = (VLLM, SGLANG, LIBRARIES, LOGS, TRACING, TRACKERS)
# Wrappers such as dumb-init may come before an engine. A script or a flag may not: then the flags may be the script's.
_WRAPPERS = r"((?!\S*\.(py|sh) )(--|[^\s-]\S*) ){0,12}(\S*/)?"


def _values_taken(options: str, switches: str) -> dict[str, int]:
    return dict.fromkeys(options.split(), 1) | {each: 0 for name in switches.split() for each in (name, f"no-{name}")}


_VALUES_TAKEN = _values_taken(" ".join(each.options for each in ENGINES), " ".join(each.switches for each in ENGINES))
HARMLESS_VARIABLES = tuple(name for engine in ENGINES for name in engine.variables.split())
_VARIABLES = re.compile("|".join(name.replace("*", ".*") for name in HARMLESS_VARIABLES))
_ENTRY_POINT = re.compile(r"(^|[\s/])(vllm|sglang)\s+serve\b|-m\s+(vllm\.entrypoints\.|sglang\.launch_server\b)")


def is_checked_engine(image: str, command: list[str], arguments: list[str]) -> bool:
    """Whether it starts vLLM or SGLang themselves, whose handwritten kernels we have read."""
    return bool(_ENTRY_POINT.search(" ".join(command + arguments))) or (_is_its_image(VLLM, image) and not command)


def _is_its_image(engine: Engine, image: str) -> bool:
    return bool(engine.image and re.search(rf"{engine.image}(-(cpu|rocm|tpu|xpu))?([:@]|$)", image))


class HarmlessSettings:
    """What stays out of one container's key. It applies whatever the image, since engines are often wrapped."""

    def __init__(self, launch: str, counted: tuple[str, ...], variables: Collection[str] | None = None) -> None:
        """`launch` is the image, the command and the arguments, on a line each. `counted` is `key.count`.

        `variables` are the names of a pod's. Without them, the engines' own flags count.
        """
        self._counted = counted
        launched = (engine for engine in ENGINES if engine.lists and re.match(engine.launched_by, launch, re.S))
        self._lists = {name for engine in launched for name in engine.lists.split()}
        image, _, words = launch.partition("\n")
        self._entry_point = image if words.startswith("\n") else ""
        self._engines = [
            engine
            for engine in ENGINES
            if engine.runs and variables is not None
            if not (variable := engine.keeps_more[0]) or not (variable in variables or variable in words)
        ]
        self.excluded: set[str] = set()  # Files that must not be saved, since a flag that they depend on is left out.

    def flags_of(self, command: list[str]) -> ValuesOf:
        """Returns which flags of one simple command are harmless."""
        taken = dict(_VALUES_TAKEN) | dict.fromkeys(self._lists, maxsize)
        start = " ".join(word[:200] for word in command[:20]) + " "
        for engine in self._engines:
            if _is_its_image(engine, self._entry_point) or re.match(f"{_WRAPPERS}({engine.runs}) ", start):
                taken |= _values_taken(engine.own_options, engine.own_switches)
                self.excluded.update(filter(None, engine.keeps_more[1:]))

        def values_of(flag: str) -> int | None:
            name = flag.removeprefix("--").replace("_", "-")
            is_counted = matches_any(f"arg:{flag}", self._counted) or matches_any(f"arg:--{name}", self._counted)
            return None if is_counted else taken.get(name)

        return values_of

    def has_variable(self, name: str) -> bool:
        return bool(_VARIABLES.fullmatch(name)) and not matches_any(f"env:{name}", self._counted)
