# A JAX server. Set the storage class and the image.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: jax}
spec:
  storage:
    claimTemplate:
      storageClassName: shared
      resources: {requests: {storage: 120Gi}}
  frameworks: [jax]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jax
  annotations: {compilecache.dev/cache: jax}
spec:
  selector: {matchLabels: {app: jax}}
  template:
    metadata: {labels: {app: jax}}
    spec:
      containers:
        - name: model
          image: my-jax-model:1.0
          command: [python, serve.py]
          readinessProbe: {httpGet: {path: /health, port: 8000}}
