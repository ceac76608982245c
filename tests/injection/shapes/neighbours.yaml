the container with the accelerator is the model:
  in:
    spec:
      containers:
        - {name: proxy, image: p, resources: {limits: {nvidia.com/mlnxnics: 1}}}
        - {name: engine, image: m, resources: {limits: {nvidia.com/gpu: 8}}}
  out:
    spec:
      containers:
        - {env: null, volumeMounts: null}
        - env: {TRITON_CACHE_DIR: {}}
  config: {container: engine}

else kubectl's default container:
  in:
    metadata: {annotations: {kubectl.kubernetes.io/default-container: b}}
    spec: {containers: [{name: a, image: m}, {name: b, image: m}]}
  config: {container: b}

the annotation beats both:
  in:
    metadata: {annotations: {compilecache.dev/container: b}}
    spec: {containers: [{name: a, image: m, resources: {limits: {amd.com/gpu: 1}}}, {name: b, image: m}]}
  config: {container: b}

existing init containers and sidecars keep their places:
  in:
    spec:
      initContainers: [{name: mesh, image: p, restartPolicy: Always}, {name: download, image: d}]
      containers: [{name: model, image: m}]
  out:
    spec:
      initContainers: [{name: mesh}, {name: download, env: null}, {name: compile-cache-load}, {name: compile-cache-save}]

a variable that the container sets stays, and its framework goes uncached:
  in:
    spec:
      containers:
        - name: model
          image: m
          env:
            - {name: VLLM_CACHE_ROOT, value: /mine}
            - {name: TRITON_CACHE_DIR, valueFrom: {configMapKeyRef: {name: c, key: k}}}
            - {name: TMPDIR, value: /scratch}
          volumeMounts: [{name: mine, mountPath: /mine}]
      volumes: [{name: mine, hostPath: {path: /mnt/cache}}]
  out:
    spec:
      containers:
        - env: {VLLM_CACHE_ROOT: {value: /mine}, VLLM_XLA_CACHE_PATH: null, TMPDIR: {value: /scratch}}
  config: {uncached: {triton: TRITON_CACHE_DIR, vllm: VLLM_CACHE_ROOT}}
  warnings: [triton is not cached, vllm is not cached]

overrideEnv replaces it where it stands:
  cache: {overrideEnv: true, frameworks: [triton]}
  in:
    spec:
      containers:
        - name: model
          image: m
          env:
            - {name: TRITON_CACHE_DIR, valueFrom: {configMapKeyRef: {name: c, key: k}}}
            - {name: LATER, value: $(TRITON_CACHE_DIR)/x}
  out:
    spec:
      containers:
        - env: [{name: TRITON_CACHE_DIR, value: /var/cache/compilecache/triton, valueFrom: null}, {name: LATER}]

volume names like ours are avoided, and the claim is never listed twice:
  in:
    metadata: {annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: compile-cache}}
    spec:
      containers: [{name: model, image: m}]
      volumes:
        - {name: compile-cache, emptyDir: {}}
        - {name: weights, persistentVolumeClaim: {claimName: shared}}
  out:
    metadata:
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: "compile-cache,compile-cache-x"}
    spec:
      containers: [{volumeMounts: [{name: compile-cache-x}, {name: compile-cache-x}]}]
      volumes: [{name: compile-cache}, {name: weights}, {name: compile-cache-x}, {name: compile-cache-pod}]
