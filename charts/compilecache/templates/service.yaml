apiVersion: v1
kind: Service
metadata:
  {{- include "compilecache.metadata" . | nindent 2 }}
  # Running pods that do not use the cluster's DNS know its address, also after a new install.
  annotations: {helm.sh/resource-policy: keep}
spec:
  selector:
    {{- include "compilecache.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
