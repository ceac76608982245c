{{- /* Copy this file into your own chart, and name the templates of your workloads and their ConfigMaps in the Secret. */}}
{{- define "warm.metadata" }}
{{- $top := index . 0 }}{{ $order := index . 1 }}
metadata:
  name: {{ $top.Release.Name }}-warm
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: {{ quote $order }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/sync-wave: {{ quote $order }}
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
{{- end }}
apiVersion: v1
kind: Secret
{{- include "warm.metadata" (list . -1) }}
stringData:
  manifests.yaml: {{ include (print .Template.BasePath "/deployment.yaml") . | quote }}
---
apiVersion: v1
kind: ServiceAccount
{{- include "warm.metadata" (list . -1) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{- include "warm.metadata" (list . -1) }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, patch, delete]}
  # Pods are created only in dry runs, which show their keys.
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # For --exec, and to save before the pod's grace period begins.
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  # An Indexed Job whose headless Service does not exist yet also needs to create services.
  - {apiGroups: [""], resources: [services, events], verbs: [list]}
  # The pod gets temporary copies of the manifests' ConfigMaps, since the hook runs before those are applied.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, namespaces], verbs: [get]}
  # A LeaderWorkerSet, a JobSet or an InferenceService also needs to get, create and delete its kind.
  - {apiGroups: [compilecache.dev], resources: [compilecaches], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{- include "warm.metadata" (list . -1) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-warm}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-warm, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{- include "warm.metadata" (list . 0) }}
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations: {compilecache.dev/enabled: "false"}
    spec:
      serviceAccountName: {{ .Release.Name }}-warm
      restartPolicy: Never
      containers:
        - name: warm
          image: {{ quote .Values.warm.image }}
          command: [compilecache]
          args: {{ concat (list "warm" "--file=/manifests/manifests.yaml" "--namespace" .Release.Namespace) .Values.warm.args | toJson }}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: [{name: manifests, mountPath: /manifests}]
      volumes:
        - {name: manifests, secret: {secretName: {{ .Release.Name }}-warm}}
