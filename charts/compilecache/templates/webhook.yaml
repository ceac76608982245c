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
      {{- with ternary (list $top.Release.Namespace) $top.Values.namespaces (eq $path "claim") }}
      - name: in-a-served-namespace
        expression: {{ printf "request.kind.kind == 'Namespace' || request.namespace in %s" (toJson .) | quote }}
      {{- end }}
{{- end }}
{{- define "compilecache.holds" }}
{{- /* CEL for: this metadata has this label or annotation. Unguarded, an absent field is an error. */}}
{{- $map := printf "%s.%s" (index . 0) (index . 1) -}}
has({{ index . 0 }}) && has({{ $map }}) && 'compilecache.dev/{{ index . 2 }}' in {{ $map }}
{{- end }}
{{- define "compilecache.marked" }}
{{- /* CEL for: this metadata has any label or annotation that looks like one of ours. */ -}}
has({{ . }}) && (has({{ . }}.labels) && {{ . }}.labels.exists(name, name.startsWith('compilecache.')) || has({{ . }}.annotations) && {{ . }}.annotations.exists(name, name.startsWith('compilecache.')))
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
  # AKS would otherwise take over each namespaceSelector, and the next server-side apply would conflict.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
{{- /* These give a labelled namespace's pods the annotation. The ones after them then treat those like any other. */}}
{{- range $label := list "true" "all" }}
{{- range $attempt := until (int (min $attempts 3)) }}
  {{- include "compilecache.webhook" (list $ (printf "namespace-%s" $label) $attempt (min $timeout 3)) }}
      - name: not-annotated
        expression: {{ printf "!(%s)" $annotated | quote }}
      - name: not-opted-out
        expression: >-
          !({{ include "compilecache.holds" (list "object.metadata" "annotations" "enabled") }}
          && object.metadata.annotations['compilecache.dev/enabled'] == 'false')
      {{- if eq $label "true" }}
      - name: asks-for-a-device
        expression: >-
          object.spec.containers.exists(c, has(c.resources) && (has(c.resources.claims)
          || has(c.resources.limits) && c.resources.limits.exists(name, name.contains('/'))))
      {{- end }}
    namespaceSelector:
      matchLabels: {compilecache.dev/enabled: {{ quote $label }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
{{- end }}
{{- end }}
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
  {{- /* Last, so that it sees what has been copied into a template. It changes nothing. */}}
  {{- include "compilecache.webhook" (list $ "warnings" 0 1) }}
      - name: made-by-a-user
        expression: "!has(object.metadata.ownerReferences)"
      - name: marked-or-a-cache
        expression: >-
          request.kind.kind == 'CompileCache'
          || {{ include "compilecache.marked" "object.metadata" }}
          || request.kind.group in ['apps', 'batch'] && {{ include "compilecache.marked" (printf $template "object") }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      {{- range $group, $plurals := dict
        "" "namespaces"
        "apps" "deployments, statefulsets, daemonsets"
        "batch" "jobs, cronjobs"
        "compilecache.dev" "compilecaches"
        "argoproj.io" "rollouts"
        "jobset.x-k8s.io" "jobsets"
        "kubeflow.org" "pytorchjobs, mpijobs, jaxjobs"
        "leaderworkerset.x-k8s.io" "leaderworkersets"
        "ray.io" "rayclusters, rayjobs, rayservices"
        "serving.kserve.io" "inferenceservices" }}
      - {apiGroups: [{{ quote $group }}], apiVersions: ["*"], resources: [{{ $plurals }}], operations: [CREATE, UPDATE]}
      {{- end }}
{{- if and (include "compilecache.hasStore" .) (not (dig "persistence" "existingClaim" "" .Values.store)) }}
  {{- /* So that a rollback does not fail on a claim that has been enlarged since. */}}
  {{- include "compilecache.webhook" (list $ "claim" 0 $timeout) }}
      - name: of-the-store
        expression: {{ printf "request.name == '%s-store'" (include "compilecache.name" .) | quote }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [UPDATE]}
{{- end }}
