# Ray's workers, on the built-in store. The head compiles nothing, so it has no annotation. Set the image.
# Workers get kernels and no graphs, since their pods do not show which of them run a model together.
# Keep the model's code in the image: we cannot see what a runtime_env brings.
apiVersion: compilecache.dev/v1alpha1
kind: CompileCache
metadata: {name: ray}
spec: {}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: serve}
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - {name: head, image: "my-ray-app:1.0"}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        metadata:
          annotations: {compilecache.dev/cache: ray}
        spec:
          containers:
            - name: worker
              image: my-ray-app:1.0
              resources: {limits: {nvidia.com/gpu: 1}}
