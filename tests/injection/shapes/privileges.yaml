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

OpenShift's anyuid gets no seccomp profile and no added capability:
  in:
    metadata: {annotations: {openshift.io/scc: anyuid}}
    spec:
      containers: [{name: model, image: m, securityContext: {capabilities: {drop: [MKNOD]}}}]
  out:
    spec:
      initContainers:
        compile-cache-save:
          securityContext:
            runAsUser: 0
            seccompProfile: null
            capabilities:
              add: null
              drop: [AUDIT_WRITE, CHOWN, FOWNER, FSETID, KILL, MKNOD, NET_BIND_SERVICE, NET_RAW, SETFCAP, SETGID, SETPCAP, SETUID, SYS_CHROOT]

agent.securityContext replaces ours field by field, and a user that it names is not given root's right:
  cache: {agent: {securityContext: {runAsUser: 7, privileged: false, seccompProfile: {type: Localhost, localhostProfile: p}}}}
  in:
    spec:
      containers: [{name: model, image: m, securityContext: {runAsUser: 2}}]
  out:
    spec:
      initContainers:
        compile-cache-load:
          securityContext:
            runAsUser: 7
            privileged: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: Localhost, localhostProfile: p}
            capabilities: {add: null}
  config: {any_uid: true}

nor is the agent root if it says runAsNonRoot:
  cache: {agent: {securityContext: {runAsNonRoot: true}}}
  in:
    spec:
      containers: [{name: model, image: m}]
  out:
    spec:
      initContainers: {compile-cache-load: {securityContext: {runAsUser: null, runAsNonRoot: true}}}

even beside a model that is root:
  cache: {agent: {securityContext: {runAsNonRoot: true}}}
  in:
    spec: {securityContext: {runAsUser: 0}, containers: [{name: model, image: m}]}
  out:
    spec:
      initContainers: {compile-cache-load: {securityContext: {runAsUser: 65532, runAsNonRoot: true}}}
  config: {any_uid: true}

and root that it asks for is not contradicted by the pod's runAsNonRoot:
  cache: {agent: {securityContext: {runAsUser: 0}}}
  in:
    spec: {securityContext: {runAsNonRoot: true}, containers: [{name: model, image: m}]}
  out:
    spec:
      initContainers: {compile-cache-load: {securityContext: {runAsUser: 0, runAsNonRoot: false}}}
