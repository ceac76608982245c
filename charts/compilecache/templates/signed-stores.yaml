# Empty: the operator lists the signed stores in here, so that none comes back unsigned from `defaults`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "compilecache.name" . }}-signed
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "compilecache.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
