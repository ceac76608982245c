# A torch.compile server. Set the storage class and the image, and apply it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: compile-cache}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared
  resources: {requests: {storage: 120Gi}}
---
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: my-model}
spec:
  storage: {claimName: compile-cache}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: my-model
  annotations: {compilecache.dev/cache: my-model}
spec:
  selector: {matchLabels: {app: my-model}}
  template:
    metadata: {labels: {app: my-model}}
    spec:
      containers:
        - name: model
          image: my-model:1.0
          command: [python, serve.py]
          readinessProbe: {httpGet: {path: /health, port: 8000}}
