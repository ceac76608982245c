{{- $name := include "compilecache.name" . }}
{{- if eq .Values.tls.source "operator" }}
# Empty: the operator puts its authority in here, and so needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "compilecache.secret" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "compilecache.labels" . | nindent 4 }}
  # Running pods trust this authority, also after a new install.
  annotations: {helm.sh/resource-policy: keep}
{{- else if eq .Values.tls.source "certManager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "compilecache.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "compilecache.secret" . }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.tls.issuerRef | default (dict "name" $name) | toJson }}
{{- if not .Values.tls.issuerRef }}
---
# A long-lived authority, since running sidecars trust the one that they were created with.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: {{ $name }}-root, namespace: {{ quote .Release.Namespace }}}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: {{ $name }}-root, namespace: {{ quote .Release.Namespace }}}
spec:
  isCA: true
  commonName: compilecache
  duration: 87600h
  privateKey: {algorithm: ECDSA}
  secretName: {{ $name }}-root
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "compilecache.metadata" . | nindent 2 }}
spec: {ca: {secretName: {{ $name }}-root}}
{{- end }}
{{- end }}
