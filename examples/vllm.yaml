# vLLM on a GPU, with a claim that the operator creates. Set the storage class, and pin the image.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: qwen}
spec:
  storage:
    claimTemplate:
      storageClassName: shared
      resources: {requests: {storage: 120Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen
  annotations: {compilecache.dev/cache: qwen}
spec:
  selector: {matchLabels: {app: qwen}}
  template:
    metadata: {labels: {app: qwen}}
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.35.0
          command: [vllm, serve, Qwen/Qwen3-8B, --served-model-name, qwen]
          resources: {limits: {nvidia.com/gpu: 1}}
          readinessProbe: {httpGet: {path: /health, port: 8000}}
