# Kubeflow Trainer runs it as a JobSet.
pod: |
  metadata:
    labels:
      jobset.sigs.k8s.io/jobset-name: monday
      jobset.sigs.k8s.io/replicatedjob-name: node
      batch.kubernetes.io/job-completion-index: "1"
  spec:
    containers:
      - name: node
        image: train:1
        args: [tune, run, "--rdzv_endpoint=monday-node-0-0.monday:29500"]
        env:
          - {name: JAX_COORDINATOR_ADDRESS, value: "monday-node-0-0.monday:29500"}
          - {name: JAX_NUM_PROCESSES, value: "4"}
        volumeMounts: [{name: mpi-ssh-auth, mountPath: /root/.ssh}]
    volumes: [{name: mpi-ssh-auth, secret: {secretName: monday-mpi-ssh-auth}}]
same:
  another job: {monday: tuesday}
different:
  rank: {'"1"': '"2"'}
  env:JAX_NUM_PROCESSES: {'"4"': '"8"'}
