pod: |
  metadata:
    labels: {dag_id: nightly, task_id: train, run_id: scheduled-0302, try_number: "1"}
  spec:
    containers:
      - name: base
        image: trainer:1
        env:
          - {name: RUN, valueFrom: {fieldRef: {fieldPath: "metadata.labels['run_id']"}}}
          - {name: TASK, valueFrom: {fieldRef: {fieldPath: "metadata.labels['task_id']"}}}
          - {name: AIRFLOW_CTX_DAG_RUN_ID, value: scheduled-0302}
same:
  another run: {"-0302": "-0303"}
different:
  env:TASK: {"task_id: train": "task_id: evaluate"}
