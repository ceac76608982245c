# A worker on one node, under Grove.
pod: |
  metadata:
    labels: {grove.io/podclique: chat-0-decode, grove.io/podclique-pod-index: "3"}
  spec:
    initContainers:
      - {name: grove-initc, image: "grove:1", args: ["--podcliques=chat-0-prefill:1"]}
    containers:
      - name: main
        image: runtime:1
        command: [/bin/sh, -c, python3 -m dynamo.vllm --model org/model]
        env:
          - {name: GROVE_PCS_NAME, value: chat}
          - {name: GROVE_PCS_INDEX, value: "0"}
          - {name: GROVE_PCLQ_NAME, value: chat-0-decode}
          - {name: GROVE_HEADLESS_SERVICE, value: chat-0.default.svc.cluster.local}
          - name: GROVE_PCLQ_POD_INDEX
            valueFrom: {fieldRef: {fieldPath: "metadata.labels['grove.io/podclique-pod-index']"}}
          - {name: DYN_NAMESPACE, value: default-chat}
          - {name: DYN_PARENT_DGD_K8S_NAME, value: chat}
          - {name: DYN_COMPONENT, value: worker}
same:
  another replica: {'"3"': '"4"'}
  another copy of the graph: {chat-0: chat-1, '"0"': '"1"'}
  another deployment: {chat: canary}
different:
  arg:--model: {org/model: org/other}
  rank: {decode: decode-wkr}
