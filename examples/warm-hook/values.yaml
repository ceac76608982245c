# A CompileCache in the release's namespace. A hook runs before the chart's own objects exist, so apply it separately,
# or let the operator make it from its defaults.
cache: my-model
replicas: 2
model:
  image: vllm/vllm-openai:v0.32.0
  args: [--model, Qwen/Qwen3-0.6B]
  resources: {limits: {nvidia.com/gpu: 1}}
  readinessProbe: {httpGet: {path: /health, port: 8000}}
warm:
  # The operator's own, which has the command line too.
  image: registry.example.com/team/compilecache-operator:VERSION
  # More for `compilecache warm`. Give helm a --timeout that is longer than this one.
  args: [--timeout=30m]
