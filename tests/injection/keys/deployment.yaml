# The variants are replacements in the pod's text.
cache: {key: {ignore: ["env:GIT_*", "arg:--served-model-name"], rankLabel: shard}}
pod: |
  metadata:
    generateName: llama-5d9c-
    labels: {app: llama, pod-template-hash: 5d9c}
    annotations: {example.com/adapter: sql}
  spec:
    initContainers:
      - {name: fetch, image: fetcher, env: [{name: SOURCE, value: s3://weights/a}]}
    containers:
      - name: model
        image: vllm:1
        command: [sh, -c]
        args:
          - |
            exec vllm serve /models --served-model-name llama \
              --tp 2 --dtype=half --api-key hunter2
        env:
          - {name: GIT_SHA, value: abc}
          - {name: BACKEND, value: flash}
          - {name: TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
          - {name: SERVICE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
          - {name: ADAPTER, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['example.com/adapter']"}}}
        envFrom: [{configMapRef: {name: settings}}]
        resources: {limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 2}}
        volumeMounts:
          - {name: weights, mountPath: /models, subPath: v1}
          - {name: kube-api-access-aaaaa, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
      - {name: logs, image: shipper:1}
    volumes:
      - {name: weights, persistentVolumeClaim: {claimName: weights-a}}
      - {name: kube-api-access-aaaaa, projected: {sources: [{serviceAccountToken: {path: token}}]}}
same:
  another owner: {5d9c: 77f1, "app: llama": "app: canary"}
  a volume under another name: {"name: weights": "name: prod-weights"}
  another token volume: {aaaaa: bbbbb}
  an ignored variable: {abc: def}
  an ignored flag inside sh -c: {name llama: name other}
  flags in another order and spelling: {--tp 2 --dtype=half: --dtype half --tp=2}
  another ConfigMap, whose contents count: {settings: others}
  more memory: {8Gi: 16Gi}
  the same CPUs in other words: {'"4"': 4000m}
  another container's image: {"shipper:1": "shipper:2"}
different:
  image: {"vllm:1": "vllm:2"}
  command: {serve /models: serve /other}
  arg:--tp: {--tp 2: --tp 4}
  arg:--enforce-eager: {--tp 2: --tp 2 --enforce-eager}
  arg:--x arg:--no-x order: {--tp 2: --tp 2 --x --no-x}
  env:BACKEND: {flash: triton}
  env:TOKEN: {"name: hub": "name: hub2"}
  env:ADAPTER: {"adapter: sql": "adapter: chat"}
  envFrom: {configMapRef: secretRef}
  limit:cpu: {'"4"': '"8"'}
  limit:nvidia.com/gpu: {"gpu: 2": "gpu: 1"}
  volume:/models: {weights-a: weights-b}
  init:fetch: {weights/a: weights/b}
  rank: {"app: llama": "app: llama, shard: '1'"}
