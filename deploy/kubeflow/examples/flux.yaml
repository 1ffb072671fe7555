apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: flux
spec:
  runtimeRef:
    name: flux-shardfeed
  trainer:
    # Trainer's Flux plugin needs numNodes here, whatever the runtime says.
    numNodes: 2
    # Flux splits the command at spaces, so no argument may hold one.
    command: [bash, examples/frameworks/flux_rank.sh, python, examples/fashion_mnist_ddp.py]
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
