pod: |
  metadata:
    labels: {workflows.argoproj.io/workflow: tune-x7k2p}
  spec:
    initContainers:
      - name: init
        image: argoexec:3.7
        env:
          - {name: ARGO_WORKFLOW_UID, value: 1f0e}
          - {name: ARGO_NODE_ID, value: tune-x7k2p-2201}
          - name: ARGO_TEMPLATE
            value: >-
              {"name": "train", "script": {"source": "scale = 2"}, "archiveLocation": {"s3": {"key": "tune-x7k2p/main"}},
              "inputs": {"artifacts": [{"s3": {"key": "tune-x7k2p/data.tgz"}}, {"git": {"revision": "v1"}}]}}
    containers:
      - name: main
        image: trainer:1
        command: [/var/run/argo/argoexec, emissary, --, python, /argo/staging/script, --lr, "0.1"]
        env:
          - {name: ARGO_NODE_ID, value: tune-x7k2p-2201}
          - {name: ARGO_WORKFLOW_NAME, value: tune-x7k2p}
          - {name: ARGO_DEADLINE, value: "2026-03-02T09:14:07Z"}
          - {name: TRACEPARENT, value: 00-1f0e-01}
same:
  another run: {x7k2p: q9d4m, 1f0e: 77aa, "09:14": "10:20"}
different:
  init:init: {scale = 2: scale = 7}
  "init:init ": {'"v1"': '"v2"'}
  arg:--lr: {'"0.1"': '"0.2"'}
