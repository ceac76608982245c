{{- define "compilecache.monitoring" }}
  {{- include "compilecache.metadata" . | nindent 2 }}
  {{- range $label, $value := .Values.monitoring.labels }}
    {{ $label }}: {{ quote $value }}
  {{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "compilecache.monitoring" . }}
spec:
  selector:
    matchLabels:
      {{- include "compilecache.selector" . | nindent 6 }}
  endpoints:
    # The namespace that matters is the CompileCache's, not the operator's.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "compilecache.monitoring" . }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
  {{- if include "compilecache.hasStore" . }}
  {{- .Files.Get "files/store-alerts.yaml" | trimPrefix "groups:\n" | nindent 2 }}
  {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "compilecache.monitoring" . }}
    grafana_dashboard: "1"
data:
  compilecache.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
