pod: |
  metadata:
    annotations: {internal.serving.kserve.io/storage-initializer-sourceuri: "hf://org/llama"}
  spec:
    initContainers:
      - {name: llm-d-routing-sidecar, image: "router:1", args: [--inference-pool=default/chat]}
    containers:
      - name: kserve-container
        image: runtime:1
        args: [--model_name=chat]
        env: [{name: MODEL_NAME, value: chat}, {name: HEAD_SVC, value: chat-head-1}]
        volumeMounts: [{name: tls-certs, mountPath: /tls}]
    volumes: [{name: tls-certs, secret: {secretName: chat-kserve-self-signed-certs}}]
same:
  another service: {chat: canary}
different:
  # Without an address, the name may be what picks the model.
  annotation:internal.serving.kserve.io/storage-initializer-sourceuri arg:--model_name env:MODEL_NAME env:HEAD_SVC:
    internal.serving: example
