pod: |
  metadata:
    labels:
      training.kubeflow.org/operator-name: mpi-operator
      training.kubeflow.org/job-name: monday
      training.kubeflow.org/replica-index: "0"
  spec:
    containers:
      - name: worker
        image: trainer:1
        volumeMounts: [{name: ssh-auth, mountPath: /root/.ssh}, {name: own, mountPath: /own}]
    volumes:
      - {name: ssh-auth, secret: {secretName: monday-ssh}}
      - {name: own, secret: {secretName: license}}
same:
  another job: {monday: tuesday}
different:
  rank: {'"0"': '"1"'}
  volume:/own: {license: other}
  volume:/root/.ssh: {mpi-operator: pytorchjob-controller}
