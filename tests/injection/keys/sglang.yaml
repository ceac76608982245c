cache: {key: {count: ["arg:--nccl-*", "env:SGLANG_HOST_IP"]}}
pod: |
  spec:
    initContainers:
      - {name: fetch, image: fetcher, args: [--host, a.example.com]}
    containers:
      - name: model
        image: sglang:1
        command: [sh, -c]
        args:
          - |
            sglang serve --served-model-name llama org/model --enable-metrics \
              --log-level info --nccl-port 1 --port 30000;sleep 1
        env:
          - {name: SGLANG_HOST_IP, value: 127.0.0.1}
          - {name: SGLANG_LOG_MS, value: "0"}
same:
  another port and name: {"30000": "30001", llama: chat}
  metrics and logs: {--enable-metrics: --log-requests, info: debug, '"0"': '"1"'}
different:
  command: {org/model: org/other} # Only vLLM takes several names.
  arg:--nccl-port: {port 1: port 2}
  env:SGLANG_HOST_IP: {127.0.0.1: 127.0.0.2}
  init:fetch: {a.example: b.example}
