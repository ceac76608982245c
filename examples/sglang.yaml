# SGLang on a GPU. Kernels that one replica compiles under traffic reach the others. Set the storage class.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: sglang}
spec:
  storage:
    claimTemplate:
      storageClassName: shared
      resources: {requests: {storage: 120Gi}}
  liveSharing: true
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sglang
  annotations: {compilecache.dev/cache: sglang}
spec:
  selector: {matchLabels: {app: sglang}}
  template:
    metadata: {labels: {app: sglang}}
    spec:
      containers:
        - name: sglang
          image: lmsysorg/sglang:v1.0.1
          command: [python3, -m, sglang.launch_server, --model-path, Qwen/Qwen3-8B, --host, 0.0.0.0]
          resources: {limits: {nvidia.com/gpu: 1}}
          readinessProbe: {httpGet: {path: /health, port: 30000}}
