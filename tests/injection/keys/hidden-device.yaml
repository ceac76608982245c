pod: |
  spec:
    runtimeClassName: gvisor
    nodeSelector: {gpu: l4}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: size, operator: In, values: [large]}]}]
    resourceClaims: [{name: mine, resourceClaimTemplateName: one-seventh}]
    containers:
      - {name: model, image: "server:1", resources: {claims: [{name: mine}]}}
same:
  another name within the pod: {mine: ours}
different:
  device: {l4: h100}
  "device ": {large: small}
  "device   ": {"  containers:": "  tolerations: [{key: h100}]\n  containers:"}
  "device  ": {one-seventh: one-half}
