a privileged model lends the agent nothing but the right to read its files:
  in:
    spec:
      containers: [{name: model, image: m, securityContext: {privileged: true, capabilities: {add: [IPC_LOCK]}}}]
  out:
    spec:
      initContainers:
        compile-cache-save:
          securityContext:
            privileged: null
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {add: [DAC_OVERRIDE], drop: [ALL]}

a root model that has dropped that right does not regain it:
  in:
    spec:
      containers: [{name: model, image: m, securityContext: {runAsUser: 0, capabilities: {drop: [all]}}}]
  out:
    spec:
      initContainers: {compile-cache-load: {securityContext: {runAsUser: 0, capabilities: {add: null}}}}
  config: {any_uid: false}

the container's uid beats the pod's:
  in:
    spec:
      securityContext: {runAsUser: 1, seccompProfile: {type: Localhost, localhostProfile: p}}
      containers: [{name: model, image: m, securityContext: {runAsUser: 2, runAsGroup: 3}}]
  out:
    spec:
      securityContext: {fsGroup: null}
      initContainers:
        compile-cache-load: {securityContext: {runAsUser: 2, runAsGroup: 3, seccompProfile: null, capabilities: {add: null}}}

a pod that forbids root gets none:
  in:
    spec:
      securityContext: {runAsNonRoot: true}
      containers: [{name: model, image: m}]
  out:
    spec:
      initContainers: {compile-cache-load: {securityContext: {runAsUser: null, runAsNonRoot: true}}}
  config: {any_uid: true}
