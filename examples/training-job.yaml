# A training Job. Its retries, and later runs with another name, start warm. Set the class and the image.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: training}
spec:
  storage:
    claimTemplate:
      storageClassName: shared
      resources: {requests: {storage: 120Gi}}
  key:
    ignore: ["arg:--run-name", "env:WANDB_*"]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  annotations: {compilecache.dev/cache: training}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: my-trainer:1.0
          command: [python, train.py, --run-name, first]
          resources: {limits: {nvidia.com/gpu: 1}}
