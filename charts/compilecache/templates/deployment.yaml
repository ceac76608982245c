{{- $name := include "compilecache.name" . }}
{{- /* With defaults, since `helm upgrade --reuse-values` leaves out the values that a chart has gained. */}}
{{- $port := .Values.webhook.port | default 9443 | int }}
{{- $metricsPort := .Values.monitoring.port | default 8080 | int }}
{{- if eq $port $metricsPort }}{{ fail "webhook.port and monitoring.port must differ" }}{{ end }}
{{- $optional := dict }}
{{- if include "compilecache.hasStore" . }}
{{- $_ := set $optional "storeHost" (printf "%s-store.%s.svc" $name .Release.Namespace) }}
{{- $_ := set $optional "storeSecret" (printf "%s-store" $name) }}
{{- $_ := set $optional "storeLabels" (printf "app.kubernetes.io/name=compilecache-store,app.kubernetes.io/instance=%s" .Release.Name) }}
{{- end }}
{{- if include "compilecache.makesCaches" . }}
{{- $_ := set $optional "defaults" (.Values.defaults | default dict) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "compilecache.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  minReadySeconds: 3
  strategy:
    {{- if .Values.hostNetwork }}
    # An extra replica might find no node whose ports are free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "compilecache.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "compilecache.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ merge (dict "compilecache.dev/enabled" "false") .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "compilecache.image" (list . "operator") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: COMPILECACHE_CONFIG
              value: {{ dict
                "namespace" .Release.Namespace
                "service" $name
                "webhookConfiguration" $name
                "secret" (include "compilecache.secret" .)
                "ownCertificates" (eq .Values.tls.source "operator")
                "agentImage" (.Values.agent.image | default (include "compilecache.image" (list . "agent")))
                "agentPullPolicy" .Values.image.pullPolicy
                "agentPullSecrets" .Values.agent.imagePullSecrets
                "namespaces" .Values.namespaces
                "port" $port
                "metricsPort" $metricsPort
                "debug" .Values.debug
                | merge $optional | toJson | quote }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: https, containerPort: {{ $port }}}
            - {name: metrics, containerPort: {{ $metricsPort }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          lifecycle:
            # Keeps answering until every node has stopped sending connections here.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "compilecache.selector" . | nindent 14 }}
      {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "compilecache.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "compilecache.selector" . | nindent 6 }}
{{- end }}
