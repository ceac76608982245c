pod: |
  spec:
    nodeSelector: {pool: blue}
    containers:
      - name: model
        image: server:1
        resources: {limits: {nvidia.com/gpu: 1}}
        volumeMounts: [{name: weights, mountPath: /models}, {name: logs, mountPath: /var/log/model}]
      - {name: supplier, image: "weights:small", volumeMounts: [{name: weights, mountPath: /out}]}
      - {name: reader, image: "scanner:1", volumeMounts: [{name: weights, mountPath: /in, readOnly: true}]}
      - {name: shipper, image: "shipper:1", volumeMounts: [{name: logs, mountPath: /logs}]}
    volumes: [{name: weights, emptyDir: {}}, {name: logs, emptyDir: {}}]
same:
  sidecars that supply nothing: {"scanner:1": "scanner:2", "shipper:1": "shipper:2"}
  another pool, whose nodes show their GPU: {blue: green}
  the runtime that shows it: {"  nodeSelector": "  runtimeClassName: nvidia\n  nodeSelector"}
different:
  sidecar:supplier: {small: large}
  device: {"pool: blue": "nvidia.com/gpu.product: A100-SXM4-40GB-MIG-1g.5gb"}
  "device ": {"pool: blue": "amd.com/compute-memory-partition: cpx_nps4"}
