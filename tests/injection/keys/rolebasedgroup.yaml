pod: |
  metadata:
    labels:
      rbg.workloads.x-k8s.io/role-instance-name: chat-backend-3
      rbg.workloads.x-k8s.io/role-instance-index: "3"
      rbg.workloads.x-k8s.io/component-index: "0"
      rbg.workloads.x-k8s.io/component-size: "2"
  spec:
    containers:
      - name: model
        image: sglang:1
        command: [python3, -m, sglang.launch_server, --dist-init-addr, "$(RBG_LWP_LEADER_ADDRESS):5000"]
        env:
          - {name: RBG_GROUP_NAME, value: chat}
          - {name: RBG_ROLE_NAME, value: backend}
          - name: RBG_ROLE_INDEX
            valueFrom: {fieldRef: {fieldPath: "metadata.labels['rbg.workloads.x-k8s.io/role-instance-index']"}}
          - name: RBG_ROLE_INSTANCE_NAME
            valueFrom: {fieldRef: {fieldPath: "metadata.labels['rbg.workloads.x-k8s.io/role-instance-name']"}}
          - {name: RBG_LWP_LEADER_ADDRESS, value: $(RBG_ROLE_INSTANCE_NAME)-0.s-chat-backend.serving}
          - name: RBG_LWP_WORKER_INDEX
            valueFrom: {fieldRef: {fieldPath: "metadata.labels['rbg.workloads.x-k8s.io/component-index']"}}
same:
  another replica: {'"3"': '"4"', backend-3: backend-4}
  another group: {chat: canary}
different:
  rank: {'"0"': '"1"'}
  env:RBG_ROLE_NAME: {"value: backend": "value: prefill"}
