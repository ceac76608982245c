pod: |
  metadata:
    labels: {execution-id: f8a2}
  spec:
    containers:
      - name: task
        image: trainer:1
        args:
          [pyflyte-execute, --inputs, "s3://flyte/first/inputs.pb", --output-prefix, "s3://flyte/f8a2/0",
          --raw-output-data-prefix, "s3://data/f8a2", --checkpoint-path, "s3://data/f8a2/checkpoints",
          --prev-checkpoint, '""', --resolver, default, --, task-module, flows, task-name, train]
        env:
          - {name: FLYTE_INTERNAL_EXECUTION_ID, value: f8a2}
          - {name: FLYTE_ATTEMPT_NUMBER, value: "0"}
same:
  another execution or attempt: {f8a2: c41d, '"0"': '"1"'}
different:
  arg:--inputs: {first: second}
  command: {"task-name, train": "task-name, evaluate"}
  "arg:--output-prefix arg:--raw-output-data-prefix arg:--checkpoint-path arg:--prev-checkpoint env:FLYTE_ATTEMPT_NUMBER env:OWN_ID":
    {FLYTE_INTERNAL_EXECUTION_ID: OWN_ID}
