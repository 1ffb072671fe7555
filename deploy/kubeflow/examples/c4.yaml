# Four nodes share one download. The Secret `shardfeed` must hold SHARDFEED_PEER_TOKEN.
# The job's headless Service has the TrainJob's name, and SHARDFEED_PEERS names it.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: c4
spec:
  runtimeRef:
    name: torch-shardfeed
  trainer:
    numNodes: 4
    command: [torchrun, examples/c4_pretrain.py]
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 8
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
                              - {name: SHARDFEED_SOURCE, value: c4}
                              - {name: SHARDFEED_SPLITS, value: train}
                              - {name: SHARDFEED_MAX_SHARDS, value: "16"}
                              - {name: SHARDFEED_TOKENIZER, value: openai-community/gpt2}
                              - {name: SHARDFEED_PEERS, value: "c4:7070"}
