{{- define "compilecache.name" -}}
{{- ternary .Release.Name (printf "%s-compilecache" .Release.Name) (contains "compilecache" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "compilecache.selector" -}}
app.kubernetes.io/name: compilecache
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "compilecache.labels" -}}
{{ include "compilecache.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of most objects. */}}
{{- define "compilecache.metadata" -}}
name: {{ include "compilecache.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "compilecache.labels" . | nindent 2 }}
{{- end }}

{{- define "compilecache.image" -}}
{{- $top := index . 0 }}{{ $part := index . 1 }}{{ $image := $top.Values.image }}
{{- trimSuffix "/" $image.registry }}/compilecache-{{ $part }}:{{ $image.tag | default $top.Chart.AppVersion }}
{{- if not $image.tag }}{{ with dig "digests" $part "" $image }}@{{ . }}{{ end }}{{ end }}
{{- end }}

{{- define "compilecache.secret" -}}
{{- if eq .Values.tls.source "secret" }}
{{- required "tls.source is secret, so set tls.secretName" .Values.tls.secretName }}
{{- else }}
{{- include "compilecache.name" . }}-{{ ternary "ca" "tls" (eq .Values.tls.source "operator") }}
{{- end }}
{{- end }}

{{- define "compilecache.hasStore" -}}
{{- if (.Values.store | default dict).enabled }}true{{ end }}
{{- end }}

{{/* Whether the operator makes the CompileCache that an annotation names. */}}
{{- define "compilecache.makesCaches" -}}
{{- if or (include "compilecache.hasStore" .) (dig "storage" "bucket" nil (.Values.defaults | default dict)) }}true
{{- else if .Values.defaults }}{{ fail "defaults needs a store: set store.enabled or defaults.storage.bucket" }}
{{- end }}
{{- end }}

{{/* A quantity, such as 1.5Ti, as a number. */}}
{{- define "compilecache.bytes" -}}
{{- $unit := regexFind "[kKMGTP]i?$" (toString .) }}
{{- $bytes := trimSuffix $unit (toString .) | float64 }}
{{- range until (get (dict "k" 1 "K" 1 "M" 2 "G" 3 "T" 4 "P" 5) (trimSuffix "i" $unit) | int) }}
{{- $bytes = mulf $bytes (ternary 1024 1000 (hasSuffix "i" $unit)) }}
{{- end }}
{{- $bytes }}
{{- end }}
