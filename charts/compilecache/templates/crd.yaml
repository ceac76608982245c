{{- /* A template, because Helm never upgrades a chart's crds/ folder. */ -}}
{{- if .Values.crd.install }}
{{ .Files.Get "files/crd.yaml" }}
{{- end }}
