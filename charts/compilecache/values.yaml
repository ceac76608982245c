image:
  # Where compilecache-agent and compilecache-operator are, or a mirror of them.
  registry: localhost
  # Defaults to the chart's appVersion.
  tag: ""
  # Of `agent` and `operator`. A released chart has them. They are used unless `tag` is set.
  digests: {}
  pullPolicy: IfNotPresent

# Names of Secrets in the release's namespace, for the operator's image.
imagePullSecrets: []

agent:
  # The whole reference, such as one with a digest. If empty, it follows `image`.
  image: ""
  # Names of Secrets that are added to every injected pod. They must exist in that pod's namespace.
  imagePullSecrets: []

# The namespaces to serve. Empty for all; otherwise the operator gets Roles in these alone.
namespaces: []

# A small server on an ordinary disk, which every CompileCache without a claim or a bucket uses.
store:
  enabled: false
  persistence:
    # Of the claim that is made. It is also the most that the server uses of an existing one.
    size: 50Gi
    # If empty, the cluster's default.
    storageClass: ""
    existingClaim: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# With store.enabled, or a storage.bucket in here, an annotation that names no existing CompileCache gets one with this
# spec. The bucket's URL gains the namespace as a folder.
defaults: {}

replicas: 2
podDisruptionBudget:
  enabled: true

webhook:
  # The API server never retries a webhook, so ours is listed this many times. Each is asked only if all before it
  # failed. More attempts carry more pods over a replica's crash, and delay each pod longer if packets are dropped.
  attempts: 2
  # For the first attempt, which may be made twice. Each later one gets a second. Both values are cut to 20 seconds in
  # all, since the API server fails a request after 34.
  timeoutSeconds: 3
  # Of the operator's pods, for the API server, sidecars and the other replica. Private GKE allows 10250.
  port: 9443

# For an API server that cannot reach pods' addresses, as on EKS with an overlay network. Each replica then needs a node
# on which webhook.port and monitoring.port are free.
hostNetwork: false

tls:
  # operator: its own authority. certManager: a Certificate. secret: the Secret named below.
  source: operator
  # For source "secret": holds tls.crt, tls.key and ca.crt, for the name RELEASE-SERVICE.NAMESPACE.svc.
  secretName: ""
  # For source "certManager": an issuer that fills in ca.crt. If empty, the chart makes one.
  issuerRef: {}

crd:
  # The CRD stays when the release is uninstalled.
  install: true

monitoring:
  # Of the operator's pods, for metrics and probes.
  port: 8080
  # These two need the Prometheus operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # Added to all three.
  labels: {}

debug: false

resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 512Mi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, replicas prefer different nodes.
topologySpreadConstraints: []
