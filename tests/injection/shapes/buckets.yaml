a bucket needs no claim, and its Secrets reach our containers alone:
  cache:
    storage:
      bucket: {url: "s3://caches/team/", secretName: s3, endpoint: "https://s3.example.com", region: eu-1}
    signing: {secretName: signer}
  in:
    spec:
      containers: [{name: model, image: m}]
  out:
    spec:
      containers:
        - volumeMounts: [{name: compile-cache}, {name: compile-cache}]
      initContainers:
        - &agent
          volumeMounts:
            compile-cache-credentials: {mountPath: /mnt/compilecache/credentials, readOnly: true}
            compile-cache-signing: {mountPath: /mnt/compilecache/signing, readOnly: true}
        - *agent
      volumes:
        compile-cache-store: null
        compile-cache-credentials: {secret: {secretName: s3, optional: true}}
        compile-cache-signing: {secret: {secretName: signer, optional: true}}
  config:
    store: s3://caches/team/llama?endpoint=https://s3.example.com&region=eu-1&credentials=/mnt/compilecache/credentials
    signing_key: /mnt/compilecache/signing

a consumer with public keys alone only reads:
  cache:
    signing:
      trustedKeys:
        - |
          -----BEGIN PUBLIC KEY-----
          MCowBQYDK2VwAyEAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=
          -----END PUBLIC KEY-----
  in:
    spec:
      containers: [{name: model, image: m}]
  out:
    spec:
      volumes:
        compile-cache-store: {persistentVolumeClaim: {readOnly: true}}
        compile-cache-signing: null
  config: {read_only: true, signing_key: ""}

an identity that a cloud's webhook gave the model is ours too, and its other secrets are not:
  cache:
    storage: {bucket: {url: "s3://caches"}}
  in:
    spec:
      containers:
        - name: model
          image: m
          env:
            - {name: AWS_ROLE_ARN, value: "arn:aws:iam::1:role/model"}
            - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /var/run/secrets/eks/token}
            - {name: AWS_SECRET_ACCESS_KEY, value: for-the-weights}
          volumeMounts: [{name: aws-iam-token, mountPath: /var/run/secrets/eks}, {name: weights, mountPath: /var/run/sec}]
      volumes: [{name: aws-iam-token, projected: {}}, {name: weights, emptyDir: {}}]
  out:
    spec:
      initContainers:
        - &identified
          env:
            AWS_ROLE_ARN: {value: "arn:aws:iam::1:role/model"}
            AWS_WEB_IDENTITY_TOKEN_FILE: {value: /var/run/secrets/eks/token}
            AWS_SECRET_ACCESS_KEY: null
          volumeMounts: {aws-iam-token: {mountPath: /var/run/secrets/eks}, weights: null}
        - *identified
  config: {store: "s3://caches/llama"}

a model that can see into our containers is warned of:
  cache: {signing: {secretName: signer}}
  in:
    spec:
      shareProcessNamespace: true
      containers: [{name: model, image: m}]
  out: {}
  warnings: ["the model shares the agent's processes, so it can read the CompileCache's Secrets"]

a Secret that holds only Azure's account name leaves the identity to the pod:
  cache:
    storage: {bucket: {url: "az://caches", secretName: account}}
  in:
    spec:
      containers:
        - name: model
          image: m
          env: [{name: AZURE_CLIENT_ID, value: id}, {name: AZURE_FEDERATED_TOKEN_FILE, value: /azure/token}]
          volumeMounts: [{name: azure-identity-token, mountPath: /azure}]
      volumes: [{name: azure-identity-token, projected: {}}]
  out:
    spec:
      initContainers:
        compile-cache-load: {env: {AZURE_CLIENT_ID: {value: id}}, volumeMounts: {azure-identity-token: {mountPath: /azure}}}

the model's proxy is ours too, agent.env beats it, and no reference can keep the pod from starting:
  cache:
    storage: {bucket: {url: "s3://caches"}}
    agent: {env: [{name: no_proxy, value: s3.internal}, {name: AWS_SSE_KMS_KEY_ID, valueFrom: {secretKeyRef: {name: s, key: k}}}]}
  in:
    spec:
      containers:
        - name: model
          image: m
          env:
            - {name: HF_TOKEN, value: private}
            - {name: HTTPS_PROXY, valueFrom: {configMapKeyRef: {name: proxy, key: url}}}
            - {name: NO_PROXY, value: localhost}
          envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: private}}]
  out:
    spec:
      containers: [{env: {AWS_SSE_KMS_KEY_ID: null, HTTPS_PROXY: {valueFrom: {configMapKeyRef: {optional: null}}}}}]
      initContainers:
        compile-cache-load:
          env:
            - {name: COMPILECACHE_POD}
            - {name: HTTPS_PROXY, valueFrom: {configMapKeyRef: {name: proxy, optional: true}}}
            - {name: no_proxy, value: s3.internal}
            - {name: AWS_SSE_KMS_KEY_ID, valueFrom: {secretKeyRef: {name: s, optional: true}}}
          envFrom: [{prefix: COMPILECACHE_MODEL_, configMapRef: {name: settings, optional: true}}]

a user namespace does not hinder a bucket:
  cache:
    storage: {bucket: {url: "s3://caches"}}
  in:
    spec: {hostUsers: false, containers: [{name: model, image: m}]}
  config: {container: model}
