pod: |
  metadata:
    labels: {workflows.argoproj.io/workflow: tune-x7k2p, pipeline/runid: 1f0e}
  spec:
    containers:
      - name: main
        image: trainer:1
        command:
          - /kfp-launcher/launch
          - --run_id
          - 1f0e
          - --execution_id
          - "41"
          - --executor_input
          - '{"inputs": {"parameterValues": {"scale": 2}}, "outputs": {"outputFile": "/minio/1f0e/out.json"}}'
          - --component_spec
          - '{"executorLabel": "exec-train"}'
          - --
          - python
          - train.py
same:
  another run: {x7k2p: q9d4m, 1f0e: 77aa, '"41"': '"57"'}
different:
  arg:--executor_input: {'"scale": 2': '"scale": 7'}
  arg:--component_spec: {exec-train: exec-evaluate}
