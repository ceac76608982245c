{{- define "compilecache.webhook" }}
{{- $top := index . 0 }}{{ $path := index . 1 }}{{ $attempt := index . 2 }}{{ $timeout := index . 3 }}
  - name: {{ $path }}{{ with $attempt }}-retry-{{ . }}{{ end }}.compilecache.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: {{ ternary $timeout 1 (empty $attempt) }}
    clientConfig:
      service: {name: {{ include "compilecache.name" $top }}, namespace: {{ quote $top.Release.Namespace }}, path: /{{ $path }}}
    matchConditions:
      {{- /* Not a namespaceSelector, which AKS takes over, so that the next server-side apply conflicts. */}}
      {{- with ternary (list $top.Release.Namespace) $top.Values.namespaces (eq $path "claim") }}
      - name: in-a-served-namespace
        expression: {{ printf "request.namespace in %s" (toJson .) | quote }}
      {{- end }}
{{- end }}
{{- define "compilecache.holds" }}
{{- /* CEL for: this metadata has this label or annotation. Unguarded, an absent field is an error. */}}
{{- $map := printf "%s.%s" (index . 0) (index . 1) -}}
has({{ index . 0 }}) && has({{ $map }}) && 'compilecache.dev/{{ index . 2 }}' in {{ $map }}
{{- end }}
{{- $template := "(request.kind.kind == 'CronJob' ? %[1]s.spec.jobTemplate : %[1]s).spec.template.metadata" }}
{{- $annotated := include "compilecache.holds" (list "object.metadata" "annotations" "cache") }}
{{- $timeout := min .Values.webhook.timeoutSeconds 10 }}
{{- $attempts := min .Values.webhook.attempts (sub 21 (mul 2 $timeout)) }}
# The operator fills in caBundle, so that two renders are identical.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "compilecache.name" . }}
  labels:
    {{- include "compilecache.labels" . | nindent 4 }}
webhooks:
{{- range $attempt := until (int $attempts) }}
  {{- include "compilecache.webhook" (list $ "pods" $attempt $timeout) }}
      {{- $labelled := include "compilecache.holds" (list "object.metadata" "labels" "cache") }}
      {{- if $attempt }}
      - name: annotated
        expression: {{ quote $annotated }}
      - name: unanswered
        expression: {{ printf "!(%s)" $labelled | quote }}
      {{- else }}
      - name: annotated-or-a-copy-of-an-injected-pod
        expression: >-
          {{ $annotated }}
          || has(object.spec.initContainers) && object.spec.initContainers.exists(c, c.name == 'compile-cache-load')
      {{- end }}
    # A second look, to fit what we added to a later webhook's changes. The first attempt takes it for all.
    reinvocationPolicy: {{ ternary "IfNeeded" "Never" (empty $attempt) }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  {{- include "compilecache.webhook" (list $ "workloads" $attempt $timeout) }}
      {{- if $attempt }}
      - name: annotated
        expression: {{ quote $annotated }}
      - name: unanswered
        expression: {{ include "compilecache.holds" (list (printf $template "object") "annotations" "cache") | printf "!(%s)" | quote }}
      {{- else }}
      - name: annotated-or-holding-our-copy
        expression: >-
          {{ $annotated }}
          || {{ include "compilecache.holds" (list "object.metadata" "annotations" "container") }}
          || oldObject != null && {{ include "compilecache.holds" (list (printf $template "oldObject") "annotations" "copied") }}
      {{- end }}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
{{- end }}
{{- if and (include "compilecache.hasStore" .) (not (dig "persistence" "existingClaim" "" .Values.store)) }}
  {{- /* So that a rollback does not fail on a claim that has been enlarged since. */}}
  {{- include "compilecache.webhook" (list $ "claim" 0 $timeout) }}
      - name: of-the-store
        expression: {{ printf "request.name == '%s-store'" (include "compilecache.name" .) | quote }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [UPDATE]}
{{- end }}
