pod: |
  metadata:
    name: llama-0
    labels: {apps.kubernetes.io/pod-index: "0", statefulset.kubernetes.io/pod-name: llama-0}
  spec:
    hostname: llama-0
    containers:
      - {name: model, image: m, env: [], volumeMounts: [{name: data, mountPath: /data}]}
    volumes: [{name: data, persistentVolumeClaim: {claimName: data-llama-0}}]
same:
  another ordinal: {llama-0: llama-11, '"0"': '"11"'}
different:
  volume:/data: {llama-0: qwen-0}
  env:RANK rank:
    "env: []": >-
      env: [{name: RANK, valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}}]
