# A signed cache in a bucket. Set the URL and the image, and make the two Secrets first:
#   kubectl create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   openssl genpkey -algorithm ed25519 -out key.pem && kubectl create secret generic signing-key --from-file=key.pem
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: in-a-bucket}
spec:
  storage:
    bucket: {url: "s3://my-bucket/compile-caches", secretName: s3, region: us-east-1}
  signing: {secretName: signing-key}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: in-a-bucket
  annotations: {compilecache.dev/cache: in-a-bucket}
spec:
  selector: {matchLabels: {app: in-a-bucket}}
  template:
    metadata: {labels: {app: in-a-bucket}}
    spec:
      containers:
        - name: model
          image: my-model:1.0
          command: [python, serve.py]
          readinessProbe: {httpGet: {path: /health, port: 8000}}
