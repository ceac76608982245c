pod: |
  metadata:
    labels: {modelserving.volcano.sh/name: chat, modelserving.volcano.sh/group-name: chat-3}
  spec:
    containers:
      - name: model
        image: vllm:1
        command: [vllm, serve, /model]
        env:
          - {name: GROUP_SIZE, value: "2"}
          - {name: ENTRY_ADDRESS, value: chat-3-engine-0-0.serving}
          - {name: WORKER_INDEX, value: "0"}
same:
  another replica: {chat-3: chat-4}
different:
  rank group: {'"0"': '"1"'}
  env:GROUP_SIZE: {'"2"': '"4"'}
