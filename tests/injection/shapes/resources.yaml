the loader takes what the model takes, and the sidecar little:
  in:
    spec:
      containers:
        - name: model
          image: m
          resources: {requests: {cpu: 2, memory: 8Gi}, limits: {memory: 16Gi, nvidia.com/gpu: 1, ephemeral-storage: 8Gi}}
  out:
    spec:
      initContainers:
        - resources:
            requests: {cpu: 2000m, memory: 8192Mi}
            limits: {cpu: null, memory: 16384Mi, nvidia.com/gpu: null, ephemeral-storage: null}
        - resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {cpu: 500m, memory: 512Mi}}
  config: {size_cap: 2147483648}

a Guaranteed pod stays Guaranteed, whatever the CompileCache asks for:
  cache: {agent: {resources: {requests: {cpu: 100m}, limits: {memory: 16Mi}}}}
  in:
    spec:
      containers: [{name: model, image: m, resources: {limits: {cpu: 0.5, memory: 1Gi}}}]
  out:
    spec:
      initContainers:
        - resources: {requests: {cpu: 500m, memory: 128Mi}, limits: {cpu: 500m, memory: 128Mi}}
        - resources: {requests: {cpu: 250m, memory: 128Mi}, limits: {cpu: 250m, memory: 128Mi}}

a LimitRange's bounds and ratio hold:
  limitRange: [{type: Container, min: {memory: 100Mi}, max: {cpu: 300m}, maxLimitRequestRatio: {cpu: 3}}]
  in:
    spec:
      containers: [{name: model, image: m, resources: {requests: {cpu: 200m}, limits: {cpu: 300m}}}]
  out:
    spec:
      initContainers:
        compile-cache-save: {resources: {requests: {cpu: 100m, memory: 100Mi}, limits: {cpu: 300m}}}

a budget for the whole pod is shared:
  in:
    spec:
      resources: {limits: {cpu: 1, memory: 1Gi}}
      containers: [{name: model, image: m, resources: {requests: {cpu: 1}}}]
  out:
    spec:
      initContainers: [{resources: {requests: null}}, {resources: {requests: null}}]
