# One vLLM over two nodes, on the built-in store. Both templates need the annotation.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: large}
spec: {}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: large}
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      metadata:
        annotations: {compilecache.dev/cache: large}
      spec:
        containers:
          - name: vllm
            image: vllm/vllm-openai:v0.35.0
            command: [vllm, serve, Qwen/Qwen3-235B-A22B, --tensor-parallel-size=8, --pipeline-parallel-size=2]
            args: [--nnodes=2, "--node-rank=$(LWS_WORKER_INDEX)", "--master-addr=$(LWS_LEADER_ADDRESS)"]
            resources: {limits: {nvidia.com/gpu: 8}}
            readinessProbe: {httpGet: {path: /health, port: 8000}}
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
        volumes: [{name: shm, emptyDir: {medium: Memory}}]
    workerTemplate:
      metadata:
        annotations: {compilecache.dev/cache: large}
      spec:
        containers:
          - name: vllm
            image: vllm/vllm-openai:v0.35.0
            command: [vllm, serve, Qwen/Qwen3-235B-A22B, --tensor-parallel-size=8, --pipeline-parallel-size=2]
            args: [--nnodes=2, "--node-rank=$(LWS_WORKER_INDEX)", "--master-addr=$(LWS_LEADER_ADDRESS)", --headless]
            resources: {limits: {nvidia.com/gpu: 8}}
            volumeMounts: [{name: shm, mountPath: /dev/shm}]
        volumes: [{name: shm, emptyDir: {medium: Memory}}]
