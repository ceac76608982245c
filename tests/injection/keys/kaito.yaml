pod: |
  metadata:
    labels: {kaito.sh/workspace: chat, apps.kubernetes.io/pod-index: "1"}
  spec:
    containers:
      - name: chat
        image: base:1
        command: [/bin/sh, -c]
        args:
          - >-
            if [ "${POD_INDEX}" = "0" ]; then python3 inference_api.py --model=org/model --dtype=half;
            else serving.sh worker --ray_address=chat-0.chat-headless.default.svc.cluster.local; fi
        env:
          - {name: POD_INDEX, valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}}
same:
  another workspace: {chat: canary}
  flags in the order of another walk through a map: {--model=org/model --dtype=half: --dtype=half --model=org/model}
different:
  rank: {'"1"': '"2"'}
  arg:--model: {org/model: org/other}
