apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  annotations:
    compilecache.dev/cache: {{ quote .Values.cache }}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: {{ quote .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ quote .Release.Name }}}
    spec:
      containers:
        - {{ merge (dict "name" "model") .Values.model | toJson }}
