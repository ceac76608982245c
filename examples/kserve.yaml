# vLLM under KServe, on the built-in store. KServe passes the predictor's annotations on to its pods.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: kserve}
spec: {}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata: {name: qwen}
spec:
  predictor:
    annotations: {compilecache.dev/cache: kserve}
    minReplicas: 1
    containers:
      - name: kserve-container
        image: vllm/vllm-openai:v0.35.0
        command: [vllm, serve, Qwen/Qwen3-8B, --port, "8080"]
        ports: [{containerPort: 8080, protocol: TCP}]
        resources: {limits: {nvidia.com/gpu: 1}}
        readinessProbe: {httpGet: {path: /health, port: 8080}}
