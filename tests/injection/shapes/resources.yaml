the loader may use what the model may but reserves little, as does the sidecar:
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
            requests: {cpu: 900m, memory: 512Mi}
            limits: {cpu: null, memory: 16384Mi, nvidia.com/gpu: null, ephemeral-storage: 128Mi}
        - resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {cpu: 500m, memory: 512Mi, ephemeral-storage: 128Mi}}
  config: {size_cap: 2147483648}

in a Guaranteed pod the loader takes no whole core, and little memory:
  in:
    spec:
      containers: [{name: model, image: m, resources: {limits: {cpu: 32, memory: 256Gi}}}]
  out:
    spec:
      initContainers:
        compile-cache-load: {resources: {requests: {cpu: 900m, memory: 512Mi}, limits: {cpu: 900m, memory: 512Mi}}}

nor does it if the CompileCache asks for whole cores:
  cache: {agent: {resources: {limits: {cpu: 4}}}}
  in: &guaranteed
    spec:
      containers: [{name: model, image: m, resources: {limits: {cpu: 8, memory: 8Gi}}}]
  out:
    spec:
      initContainers: [&shared {resources: {requests: {cpu: 3999m}, limits: {cpu: 3999m}}}, *shared]

or a LimitRange does:
  limitRange: [{type: Container, min: {cpu: 1}}]
  in: *guaranteed
  out:
    spec:
      initContainers: [&above {resources: {requests: {cpu: 1001m}, limits: {cpu: 1001m}}}, *above]

a LimitRange's ratio lowers the loader's limit, and does not raise its request:
  limitRange: [{type: Container, maxLimitRequestRatio: {memory: 2}}]
  in:
    spec:
      containers: [{name: model, image: m, resources: {requests: {memory: 64Gi}, limits: {memory: 64Gi}}}]
  out:
    spec:
      initContainers: {compile-cache-load: {resources: {requests: {memory: 512Mi}, limits: {memory: "1068373115"}}}}

the size cap follows another container's ephemeral-storage limit, which is the whole pod's:
  in:
    spec:
      containers: [{name: model, image: m}, {name: metrics, image: m, resources: {limits: {ephemeral-storage: 1Gi}}}]
  config: {size_cap: 268435456}

and an init container's:
  in:
    spec:
      initContainers: [{name: fetch, image: m, resources: {limits: {ephemeral-storage: 4Gi}}}]
      containers: [{name: model, image: m, resources: {limits: {ephemeral-storage: 1Gi}}}]
  config: {size_cap: 1073741824}

an ephemeral-storage limit of ours never becomes the whole pod's:
  cache: &disk {agent: {resources: {requests: {ephemeral-storage: 50Mi}, limits: {ephemeral-storage: 1Gi}}}}
  in:
    spec:
      containers: [{name: model, image: m}]
  out:
    spec:
      initContainers: [&unlimited {resources: {requests: {ephemeral-storage: 50Mi}, limits: null}}, *unlimited]

but it is set in a pod that has one:
  cache: *disk
  in:
    spec:
      containers: [{name: model, image: m, resources: {limits: {ephemeral-storage: 8Gi}}}]
  out:
    spec:
      initContainers:
        compile-cache-save: {resources: {requests: {ephemeral-storage: 50Mi}, limits: {ephemeral-storage: 1024Mi}}}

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

under a LimitRange we request none of it, or its defaults would exceed it:
  limitRange: [{type: Container, max: {memory: 2Gi}}]
  in:
    spec:
      resources: {requests: {cpu: 1, memory: 256Mi}, limits: {cpu: 1, memory: 256Mi}}
      containers: [{name: model, image: m, resources: {requests: {cpu: 1, memory: 256Mi}}}]
  out:
    spec:
      initContainers: [&nothing {resources: {requests: {cpu: 0m, memory: 0Mi}, limits: {cpu: 500m, memory: 256Mi}}}, *nothing]
