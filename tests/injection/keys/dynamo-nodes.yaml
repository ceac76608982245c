# A worker of a model that spans nodes.
pod: |
  metadata:
    labels: {grove.io/podclique: chat-0-decode-2-decode-wkr, grove.io/podclique-pod-index: "3"}
  spec:
    initContainers:
      - name: wait-for-leader-mp
        image: runtime:1
        args: [chat-0-decode-2-decode-ldr-0]
        volumeMounts: [{name: wait-leader-script, mountPath: /scripts}]
    containers:
      - name: main
        image: runtime:1
        command: [/bin/sh, -c]
        args:
          - >-
            python3 -m dynamo.vllm --model org/model --nnodes 8 --node-rank $((GROVE_PCLQ_POD_INDEX + 1))
            --master-addr $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-decode-ldr-0.$(GROVE_HEADLESS_SERVICE)
        env:
          - {name: GROVE_PCSG_NAME, value: chat-0-decode}
    volumes: [{name: wait-leader-script, configMap: {name: chat-wait-leader-script}}]
same:
  the same rank in another group: {decode-2: decode-5}
  other names: {chat: canary, decode: generate}
different:
  rank: {'"3"': '"4"'}
  arg:--nnodes: {nnodes 8: nnodes 4}
