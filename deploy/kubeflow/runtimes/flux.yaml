# Trainer adds Flux itself, from an init container. The trainer's image must suit FLUX_VIEW_IMAGE, and run as root.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: flux-shardfeed
  labels:
    trainer.kubeflow.org/framework: flux
spec:
  mlPolicy:
    numNodes: 1
    flux:
      numProcPerNode: 1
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
