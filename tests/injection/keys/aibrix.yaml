pod: |
  metadata:
    labels: {storm-service-name: chat, stormservice.orchestration.aibrix.ai/role-replica-index: "3"}
  spec:
    containers:
      - name: decode
        image: vllm:1
        command: [sh, -c, vllm serve org/model]
        env:
          - {name: STORM_SERVICE_NAME, value: chat}
          - {name: ROLESET_NAME, value: chat-roleset-x7k2p}
          - {name: ROLESET_INDEX, value: "0"}
          - {name: ROLE_TEMPLATE_HASH, value: 5d9c}
          - {name: ROLE_NAME, value: decode}
          - {name: ROLE_REPLICA_INDEX, value: "3"}
same:
  another replica: {'"3"': '"4"'}
  another role set: {x7k2p: q9d4m, '"0"': '"1"', 5d9c: 77f1}
  another service: {chat: canary}
different:
  env:ROLE_NAME: {"value: decode": "value: prefill"}
  arg:--node-rank env:ROLE_REPLICA_INDEX rank: {org/model: org/model --node-rank $ROLE_REPLICA_INDEX}
  rank: {"name: chat,": "name: chat, stormservice.orchestration.aibrix.ai/pod-group-index: '1',"}
