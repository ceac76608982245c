# A worker, whose spec does not name the model.
pod: |
  metadata:
    name: vllm-0-1
    labels:
      leaderworkerset.sigs.k8s.io/name: vllm
      leaderworkerset.sigs.k8s.io/group-index: "0"
      leaderworkerset.sigs.k8s.io/group-key: ab78cb53
      leaderworkerset.sigs.k8s.io/worker-index: "1"
      leaderworkerset.sigs.k8s.io/template-revision-hash: 855d744646
  spec:
    containers:
      - name: worker
        image: vllm:1
        command: [sh, -c, "ray start --block --address=$(LWS_LEADER_ADDRESS):6379"]
        env:
          - {name: LWS_LEADER_ADDRESS, value: vllm-0.vllm.default}
          - {name: LWS_GROUP_SIZE, value: "4"}
          - {name: LWS_WORKER_INDEX, value: "1"}
        volumeMounts: [{name: data, mountPath: /data}]
    volumes: [{name: data, persistentVolumeClaim: {claimName: data-vllm-0-1}}]
same:
  the same rank in another group: {vllm-0: vllm-7, '"0"': '"7"', ab78cb53: ec750e5e}
different:
  rank: {'"1"': '"2"', vllm-0-1: vllm-0-2}
  group: {855d744646: 5bbd7574c4}
  env:LWS_GROUP_SIZE: {'"4"': '"2"'}
