pod: |
  metadata:
    generateName: serve-raycluster-q5wqj-gpu-worker-
    labels: {ray.io/cluster: serve-raycluster-q5wqj, ray.io/node-type: worker, ray.io/group: gpu}
  spec:
    initContainers:
      - name: wait-gcs-ready
        image: ray:2
        args: ["until ray health-check --address serve-raycluster-q5wqj-head-svc.default.svc.cluster.local:6379; do :; done"]
    containers:
      - name: ray-worker
        image: ray:2
        command: [/bin/bash, -c, --]
        args:
          - ulimit -n 65536; ray start --block --num-gpus=1 --address=serve-raycluster-q5wqj-head-svc.default.svc.cluster.local:6379
        env:
          - {name: FQ_RAY_IP, value: serve-raycluster-q5wqj-head-svc.default.svc.cluster.local}
          - {name: RAY_IP, value: serve-raycluster-q5wqj-head-svc}
          - {name: RAY_ADDRESS, value: "serve-raycluster-q5wqj-head-svc.default.svc.cluster.local:6379"}
          - {name: RAY_CLUSTER_NAME, valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/cluster']"}}}
          - {name: RAY_NODE_TYPE_NAME, valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/group']"}}}
          - name: KUBERAY_GEN_RAY_START_CMD
            value: ray start --block --num-gpus=1 --address=serve-raycluster-q5wqj-head-svc.default.svc.cluster.local:6379
        volumeMounts: [{name: shared-mem, mountPath: /dev/shm}]
    volumes: [{name: shared-mem, emptyDir: {medium: Memory}}]
same:
  the service's next cluster: {q5wqj: x8k2m}
  flags in another order: {--block --num-gpus=1: --num-gpus=1 --block}
different:
  rank: {"ray.io/group: gpu": "ray.io/group: decode"}
