pod: |
  metadata:
    labels:
      training.kubeflow.org/job-name: monday
      training.kubeflow.org/replica-type: worker
      training.kubeflow.org/replica-index: "0"
  spec:
    initContainers:
      - {name: init-pytorch, image: alpine, command: [sh, -c, "until nslookup monday-master-0; do sleep 2; done"]}
    containers:
      - name: pytorch
        image: train:1
        env:
          - {name: MASTER_ADDR, value: monday-master-0}
          - {name: PET_MASTER_ADDR, value: monday-master-0}
          - {name: WORLD_SIZE, value: "4"}
          - {name: RANK, value: "1"}
same:
  another job: {monday: tuesday}
different:
  env:RANK rank: {'"1"': '"2"', '"0"': '"1"'}
  env:WORLD_SIZE: {'"4"': '"8"'}
