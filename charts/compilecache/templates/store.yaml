{{- if include "compilecache.hasStore" . }}
{{- $name := printf "%s-store" (include "compilecache.name" .) }}
{{- /* With defaults, since `helm upgrade --reuse-values` leaves out the values that a chart has gained. */}}
{{- $store := .Values.store }}
{{- $persistence := $store.persistence | default dict }}
{{- $size := $persistence.size | default "50Gi" }}
{{- /* Under another name than the operator's pods, or the operator's Service would select this one. */}}
{{- $selector := dict "app.kubernetes.io/name" "compilecache-store" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict "app.kubernetes.io/component" "store") (include "compilecache.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- /* For what running pods need after a new install: the files, the authority and the address. */}}
{{- $kept := merge (dict "annotations" (dict "helm.sh/resource-policy" "keep")) $metadata }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $metadata }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge dict $selector $labels .Values.podLabels | toJson }}
      annotations: {{ merge (dict "compilecache.dev/enabled" "false") .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- /* OpenShift gives it a group, and refuses any other. */}}
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        fsGroup: 65532
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: store
          image: {{ include "compilecache.image" (list . "operator") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, -m, compilecache.store_server]
          env:
            - name: COMPILECACHE_CONFIG
              value: {{ dict
                "namespace" .Release.Namespace
                "service" $name
                "webhookConfiguration" ""
                "secret" $name
                "ownCertificates" true
                "agentImage" ""
                "namespaces" .Values.namespaces
                "storeClaim" (ternary $name "" (empty $persistence.existingClaim))
                "storeSize" (ternary "" $size (empty $persistence.existingClaim))
                "debug" .Values.debug
                | toJson | quote }}
          ports:
            - {name: https, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 10
          resources: {{ $store.resources | default (dict "requests" (dict "cpu" "250m" "memory" "256Mi")) | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ $persistence.existingClaim | default $name | quote }}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $store $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $kept }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if not $persistence.existingClaim }}
{{- /* A claim cannot shrink. The webhook sees to that as well, but is not there for a new install. */}}
{{- $present := lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name | dig "spec" "resources" "requests" "storage" "0" }}
{{- if gt (include "compilecache.bytes" $present | float64) (include "compilecache.bytes" $size | float64) }}
{{- $size = $present }}
{{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{ toJson $kept }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ quote $size }}}
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
---
# Empty: the operator puts the store's own authority in here.
apiVersion: v1
kind: Secret
metadata: {{ toJson $kept }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], resourceNames: [{{ $name }}], verbs: [get]}
---
{{- include "compilecache.binding" (list . "Role" $name .Release.Namespace $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ omit $metadata "namespace" | toJson }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
{{- include "compilecache.binding" (list . "ClusterRole" $name "" $name) }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}-caches
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ toJson $labels }}
rules:
  - {apiGroups: [compilecache.dev], resources: [compilecaches], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
{{- include "compilecache.binding" (list $ $kind (printf "%s-caches" $name) $namespace $name) }}
{{- end }}
{{- end }}
