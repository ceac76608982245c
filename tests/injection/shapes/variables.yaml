a variable that the command sets is warned of, even with overrideEnv:
  cache: {overrideEnv: true}
  in:
    spec:
      containers:
        - name: model
          image: m
          command: [sh, -c, export VLLM_CACHE_ROOT=/data/v TRITON_CACHE_DIR=/data/t; exec vllm serve org/model]
  config: {uncached: {triton: TRITON_CACHE_DIR, vllm: VLLM_CACHE_ROOT}}
  warnings: ["triton is not cached: the container's command sets", vllm is not cached]

unless the command keeps our value:
  in:
    spec:
      containers:
        - name: model
          image: m
          command: [sh, -c, 'export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-/t} MY_VLLM_CACHE_ROOT=/v; serve']
  out: {}

a variable of ours stands before one that refers to it:
  edits: true
  cache: {frameworks: [triton, cuda]}
  in:
    spec:
      containers: [{name: model, image: m, env: [{name: DUMP_TO, value: $(TRITON_CACHE_DIR)/dump}]}]
  out:
    spec:
      containers: [{env: [{name: TRITON_CACHE_DIR}, {name: DUMP_TO}, {name: CUDA_CACHE_PATH}]}]

a cache that the pod mounts at a default path is warned of, and other mounts are not:
  in: &mounted
    spec:
      containers:
        - name: model
          image: m
          env: [{name: XDG_CACHE_HOME, value: /xdg}]
          volumeMounts:
            - {name: kept, mountPath: /root/.cache}
            - {name: kept, mountPath: /home/app/.triton/}
            - {name: kept, mountPath: /xdg/flashinfer}
            - {name: kept, mountPath: /root/.cache/huggingface}
            - {name: scratch, mountPath: /root/.nv}
      volumes: [{name: kept, persistentVolumeClaim: {claimName: own}}, {name: scratch, emptyDir: {}}]
  out: {}
  warnings: [at /root/.cache go unused, at /home/app/.triton/ go unused, at /xdg/flashinfer go unused]

nor is one whose framework is left out:
  cache: {frameworks: [inductor, jax]}
  in: *mounted
  out: {}

what could change a result is off, unless it is asked for beside the usual ones:
  cache: {frameworks: [default, numba]}
  in:
    spec: {containers: [{name: model, image: m}]}
  out:
    spec:
      containers:
        - env: {NUMBA_CACHE_DIR: {}, QUACK_CACHE_DIR: {}, MIOPEN_USER_DB_PATH: null, TRITON_CACHE_AUTOTUNING: null}

SGLang keeps Triton's autotuning, and Humming's kernels where it has them:
  in:
    spec: {containers: [{name: model, image: "lmsysorg/sglang:v1"}]}
  out:
    spec: {containers: [{env: {TRITON_CACHE_AUTOTUNING: {value: "1"}, HUMMING_CACHE_DIR: null}}]}

an extra cache takes the place of a framework with its name or its variable:
  cache:
    extraCaches:
      - {name: warp, env: MY_WARP, value: "{dir}/tuning.json"}
      - {name: kernels, env: CUPY_CACHE_DIR, unit: "*/"}
  in:
    spec: {containers: [{name: model, image: m}]}
  out:
    spec:
      containers:
        - env:
            WARP_CACHE_PATH: null
            MY_WARP: {value: /var/cache/compilecache/warp/tuning.json}
            CUPY_CACHE_DIR: {value: /var/cache/compilecache/kernels}
  config: {extra_units: [[warp, ""], [kernels, "*/"]]}

seeds and bytecode each get a container of the model's image and user:
  cache: {bytecode: true, seed: [{from: /root/.cache/vllm, to: vllm}]}
  in:
    spec: {containers: [{name: model, image: m, workingDir: /app, securityContext: {runAsUser: 7}}]}
  out:
    spec:
      initContainers:
        - {name: compile-cache-seed, image: m, securityContext: {runAsUser: 7}}
        - {name: compile-cache-load}
        - {name: compile-cache-bytecode, image: m, env: {NVIDIA_VISIBLE_DEVICES: {value: void}}}
        - {name: compile-cache-save}
      containers: [{env: {PYTHONDONTWRITEBYTECODE: {value: ""}}}]

a model that may work in / gets no bytecode, since Python could then not import the modules there:
  cache: {bytecode: true}
  in:
    spec: {containers: [{name: model, image: m, command: [python, handler.py]}]}
  warnings: &in-the-top [give the container a workingDir other than /]
  out: &without-bytecode
    spec: {containers: [{env: {PYTHONPYCACHEPREFIX: null}}], initContainers: {compile-cache-bytecode: null}}

nor does one that is sure to:
  cache: {bytecode: true}
  in:
    spec: {containers: [{name: model, image: m, command: [vllm, serve, m], workingDir: /app/..}]}
  warnings: *in-the-top
  out: *without-bytecode

or one that goes there:
  cache: {bytecode: true}
  in:
    spec: {containers: [{name: model, image: m, command: [sh, -c, cd / && python -m main], workingDir: /app}]}
  warnings: *in-the-top
  out: *without-bytecode

but an engine's own image does, since it has a working folder:
  cache: {bytecode: true}
  in:
    spec: {containers: [{name: model, image: "vllm/vllm-openai:v1", command: [vllm, serve, m]}]}
  out:
    spec: {containers: [{env: {PYTHONPYCACHEPREFIX: {value: /var/cache/compilecache/python_bytecode}}}]}

an extra cache that takes one of a framework's variables leaves it the others:
  cache: {extraCaches: [{name: xla, env: VLLM_XLA_CACHE_PATH}]}
  in:
    spec: {containers: [{name: model, image: m, args: [--use-sglang=false]}]}
  out:
    spec:
      containers:
        - env:
            VLLM_CACHE_ROOT: {}
            VLLM_XLA_CACHE_PATH: {value: /var/cache/compilecache/xla}
            TRITON_CACHE_AUTOTUNING: null

MaxText is pointed at JAX's folder:
  in: {spec: {containers: [{name: model, image: maxtext:1, command: [python3, -m, MaxText.train, base.yml, steps=9]}]}}
  out: {spec: {containers: {model: {env: {M_JAX_CACHE_DIR: {value: /var/cache/compilecache/jax}}}}}}

but not where that could make it fail:
  in: {spec: {containers: [{name: model, image: maxtext:1, command: [sh, -c, python3 -m MaxText.train base.yml $MORE]}]}}
  out: {spec: {containers: {model: {env: {M_JAX_CACHE_DIR: null}}}}}
  warnings: [JAX is not cached]

verl keeps vLLM's cache off:
  in: {spec: {containers: [{name: model, image: trainer:1, command: [python3, -m, verl.trainer.main_ppo]}]}}
  warnings: [set VLLM_DISABLE_COMPILE_CACHE=0]

the worker of an MPIJob:
  in:
    metadata: {labels: {training.kubeflow.org/operator-name: mpi-operator, training.kubeflow.org/job-role: worker}}
    spec: {containers: [{name: model, image: trainer:1}]}
  warnings: [what sshd starts is not cached]

an sshd that is given our variables:
  in:
    spec:
      containers:
        - {name: model, image: trainer:1, command: [sh, -c, env | grep compilecache >> /etc/environment; sshd -De]}
