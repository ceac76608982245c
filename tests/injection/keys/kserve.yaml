# Before KServe's own webhook adds the container that fetches the model.
pod: |
  metadata:
    labels: {serving.kserve.io/inferenceservice: chat, serving.knative.dev/revision: chat-predictor-00001}
    annotations: {internal.serving.kserve.io/storage-initializer-sourceuri: "hf://org/llama"}
  spec:
    containers:
      - name: kserve-container
        image: runtime:1
        args: [--model=/mnt/models]
        env:
          - {name: INFERENCE_SERVICE_NAME, value: chat}
          - {name: K_REVISION, value: chat-predictor-00001}
          - {name: K_SERVICE, value: chat-predictor}
      - {name: queue-proxy, image: queue:1, env: [{name: SERVING_REVISION, value: chat-predictor-00001}]}
same:
  the next revision: {"00001": "00002"}
  another service: {chat: canary}
different:
  annotation:internal.serving.kserve.io/storage-initializer-sourceuri: {org/llama: org/qwen}
