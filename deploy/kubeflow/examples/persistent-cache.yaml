# The cache outlives the pod, so a second job, or this one suspended and resumed, fetches nothing.
# For a node's own disk, use hostPath: {path: /mnt/shardfeed, type: Directory}, on a folder that uid 65532 can write.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shardfeed-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: persistent-cache
spec:
  runtimeRef:
    name: torch-shardfeed
  trainer:
    numNodes: 2
    command: [torchrun, examples/fashion_mnist_ddp.py]
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 1
  runtimePatches:
    - manager: shardfeed.example/dataset
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        volumes:
                          - name: persistent
                            persistentVolumeClaim: {claimName: shardfeed-cache}
                        initContainers:
                          - name: shardfeed
                            env:
                              - {name: SHARDFEED_SOURCE, value: fashion-mnist}
                              - {name: SHARDFEED_CACHE_DIR, value: /persistent}
                              - {name: SHARDFEED_TABLE_DIR, value: /var/cache/shardfeed}
                            volumeMounts:
                              - {name: persistent, mountPath: /persistent}
