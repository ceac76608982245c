a GCS FUSE claim gets its sidecar:
  volume: {csi: {driver: gcsfuse.csi.storage.gke.io}}
  in: &bare
    spec: {containers: [{name: model, image: m}]}
  out:
    metadata: {annotations: {gke-gcsfuse/volumes: "true"}}

another driver's does not:
  volume: {csi: {driver: nfs.csi.k8s.io}}
  in: *bare
  out:
    metadata: {annotations: {gke-gcsfuse/volumes: null}}

a claim that the pod lists as read-only stays so for the pod's own containers:
  edits: true
  in:
    spec:
      initContainers: [{name: check, image: m, volumeMounts: [{name: weights, mountPath: /w}]}]
      containers: &reader [{name: model, image: m, volumeMounts: [{name: weights, mountPath: /w}]}]
      volumes: &read-only [{name: weights, persistentVolumeClaim: {claimName: shared, readOnly: true}}]
  out:
    spec:
      containers: [{volumeMounts: {weights: {readOnly: true}}}]
      initContainers:
        check: {volumeMounts: {weights: {readOnly: true}}}
        compile-cache-save:
          volumeMounts:
            - {name: compile-cache}
            - {name: weights, mountPath: /mnt/compilecache/store, readOnly: null}
            - {name: compile-cache-pod}
            - {name: weights, readOnly: true}
      volumes: {weights: {persistentVolumeClaim: {readOnly: null}}}
  config: {read_only: false}

and for us too, if an fsGroup would then change the owner of its files:
  in:
    spec: {securityContext: {fsGroup: 2000}, containers: *reader, volumes: *read-only}
  out:
    spec:
      volumes: {weights: {persistentVolumeClaim: {readOnly: true}}}
  config: {read_only: true}
  warnings: [nothing is saved]
