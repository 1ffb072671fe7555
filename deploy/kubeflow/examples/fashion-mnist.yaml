# The trainer's image holds this repository's examples/ in its working folder.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: fashion-mnist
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
                        initContainers:
                          - name: shardfeed
                            env:
                              - {name: SHARDFEED_SOURCE, value: fashion-mnist}
