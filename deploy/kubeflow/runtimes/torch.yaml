apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: torch-shardfeed
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch:
      # PET_NNODES tells the daemon how many peers to expect.
      envInjection:
        targets:
          - jobName: node
            containerNames: [shardfeed]
  template:
    spec:
      # Peers look for each other before their pods are ready.
      network:
        publishNotReadyAddresses: true
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: shardfeed-trainer
