pod: |
  metadata:
    labels: {volcano.sh/job-name: monday, volcano.sh/task-spec: worker, volcano.sh/task-index: "1"}
  spec:
    containers:
      - name: worker
        image: train:1
        env:
          - {name: VC_TASK_INDEX, value: "1"}
          - {name: VC_WORKER_HOSTS, valueFrom: {configMapKeyRef: {name: monday-svc, key: VC_WORKER_HOSTS}}}
          - {name: VC_WORKER_NUM, valueFrom: {configMapKeyRef: {name: monday-svc, key: VC_WORKER_NUM}}}
        volumeMounts:
          - {name: monday-svc, mountPath: /etc/volcano}
          - {name: monday-ssh, mountPath: /root/.ssh}
          - {name: monday-a1b2c3d4e5f6, mountPath: /weights}
    volumes:
      - {name: monday-svc, configMap: {name: monday-svc}}
      - {name: monday-ssh, secret: {secretName: monday-ssh}}
      - {name: monday-a1b2c3d4e5f6, persistentVolumeClaim: {claimName: model-pvc-llama3-8b-v1}}
same:
  another job: {monday: tuesday}
  the pod's replacement: {a1b2c3d4e5f6: f6e5d4c3b2a1}
different:
  env:VC_TASK_INDEX rank: {'"1"': '"2"'}
  volume:/weights: {8b-v1: 8b-v2}
