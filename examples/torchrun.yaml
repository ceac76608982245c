# Two nodes that train together. Each index of the Job is a rank. Set the storage class and the image.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: group}
spec:
  storage:
    claimTemplate:
      storageClassName: shared
      resources: {requests: {storage: 120Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: group}
spec:
  clusterIP: None
  selector: {job-name: group}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: group
  annotations: {compilecache.dev/cache: group}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      subdomain: group
      containers:
        - name: trainer
          image: my-trainer:1.0
          command: [torchrun, --nnodes=2, --nproc-per-node=8, --master-addr=group-0.group]
          args: ["--node-rank=$(JOB_COMPLETION_INDEX)", train.py]
          resources: {limits: {nvidia.com/gpu: 8}}
