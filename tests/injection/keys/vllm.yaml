pod: |
  spec:
    containers:
      - name: model
        image: vllm/vllm-openai:v0.36.0
        args: [--enable-log-requests, org/model, --port, "8000", --served-model-name, llama, chat, --max-model-len=256]
        env:
          - {name: VLLM_LOGGING_LEVEL, value: INFO}
          - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
          - {name: VLLM_PORT, value: "29500"}
          - {name: SEED, value: $(VLLM_PORT)}
same:
  another port: {'"8000"': '"8001"'}
  no port: {'--port, "8000", ': ""}
  other served names: {"llama, chat": "a, b, c"}
  another spelling: {"--served-model-name, llama, chat": --served_model_name=a}
  a switch before the model: {--enable-log-requests: --no-enable-log-requests}
  no switch: {"--enable-log-requests, ": ""}
  keys, logs and traces: {=256: "=256, --api-key, a, b, --uvicorn-log-level, debug, --otlp-traces-endpoint=x"}
  another log level: {INFO: DEBUG}
  another token: {"name: hub": "name: hub2"}
  tracing variables: {VLLM_LOGGING_LEVEL: OTEL_SERVICE_NAME}
  what vLLM leaves out of its own key: {=256: "=256, --gpu-memory-utilization, '0.8', --seed=7, --no-enable-prefix-caching"}
  a debug level: {VLLM_LOGGING_LEVEL: NCCL_DEBUG}
  an experiment tracker: {VLLM_LOGGING_LEVEL: WANDB_NAME}
different:
  env:WANDB_SWEEP_ID: {VLLM_LOGGING_LEVEL: WANDB_SWEEP_ID}
  command: {org/model: org/other}
  arg:--max-model-len: {=256: =512}
  arg:--port-like: {=256: "=256, --port-like"}
  env:VLLM_ATTENTION_BACKEND: {VLLM_LOGGING_LEVEL: VLLM_ATTENTION_BACKEND}
  env:VLLM_PORT: {"29500": "29501"} # Another variable is made of it.
