a container that is not there:
  in:
    metadata: {annotations: {compilecache.dev/container: typo}}
    spec: {containers: [{name: model, image: m}]}
  declined: ContainerNotFound
  warnings: ["names 'typo'"]

the kill switch:
  cache: {mode: Disabled}
  in:
    spec: {containers: [{name: model, image: m}]}
  declined: Disabled
  warnings: [is Disabled]

Windows:
  in:
    spec: {os: {name: windows}, containers: [{name: model, image: m}]}
  declined: PodUnsupported
  warnings: [Linux only]

a container with our name:
  in:
    spec: {containers: [{name: model, image: m}, {name: compile-cache-save, image: theirs}]}
  declined: PodUnsupported
  warnings: [is named]

a mount in our place:
  in:
    spec:
      containers: [{name: model, image: m, volumeMounts: [{name: v, mountPath: /var/cache/compilecache}]}]
      volumes: [{name: v, emptyDir: {}}]
  declined: PodUnsupported
  warnings: [mounts a volume]

a pod that is at its namespace's maximum already:
  limitRange: [{type: Pod, max: {memory: 1Gi}}]
  in:
    spec: {containers: [{name: model, image: m, resources: {limits: {memory: 1Gi}}}]}
  declined: LimitRangeExceeded
  warnings: [past a LimitRange's memory]

a pod that is at its namespace's ratio already:
  limitRange: [{type: Pod, maxLimitRequestRatio: {cpu: 2}}]
  in:
    spec: {containers: [{name: model, image: m, resources: {requests: {cpu: 1}, limits: {cpu: 2}}}]}
  declined: LimitRangeExceeded
  warnings: [past a LimitRange's cpu]

a read-only volume around our place:
  in:
    spec:
      containers: [{name: model, image: m, volumeMounts: [{name: v, mountPath: /var/cache, readOnly: true}]}]
      volumes: [{name: v, hostPath: {path: /var/cache}}]
  declined: PodUnsupported
  warnings: [read-only volume]

a user namespace:
  in:
    spec: {hostUsers: false, containers: [{name: model, image: m}]}
  declined: PodUnsupported
  warnings: [user namespace]

a budget for the whole pod that has no room for a LimitRange's minimum:
  limitRange: [{type: Container, min: {cpu: 100m}}]
  in:
    spec:
      resources: {requests: {cpu: 1}}
      containers: [{name: model, image: m, resources: {requests: {cpu: 1}}}]
  declined: LimitRangeExceeded
  warnings: [has no room]

a GCS FUSE claim in a pod that has refused its sidecar:
  volume: {csi: {driver: gcsfuse.csi.storage.gke.io}}
  in:
    metadata: {annotations: {gke-gcsfuse/volumes: "false"}}
    spec: {containers: [{name: model, image: m}]}
  declined: PodUnsupported
  warnings: [gke-gcsfuse/volumes]
