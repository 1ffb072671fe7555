# The trainer's image needs Open MPI, and an sshd for the user mpiuser (uid 1000) on port 2222, as Trainer's own has.
# A TrainJob's spec.trainer.image reaches only the launcher, so name the image in kustomization.yaml.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: deepspeed-shardfeed
  labels:
    trainer.kubeflow.org/framework: deepspeed
spec:
  mlPolicy:
    numNodes: 1
    mpi:
      mpiImplementation: OpenMPI
      numProcPerNode: 1
      runLauncherAsNode: true
      sshAuthMountPath: /home/mpiuser/.ssh
  template:
    spec:
      # Peers look for each other before their pods are ready.
      network:
        publishNotReadyAddresses: true
      successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
      replicatedJobs:
        - name: node
          template:
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: shardfeed-trainer
                      command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
                      # Ranks that start through ssh do not inherit their container's variables.
                      args: [-o, "SetEnv=SHARDFEED_SOCKET=$(SHARDFEED_SOCKET) SHARDFEED_JOB=$(SHARDFEED_JOB)"]
                      securityContext: {runAsUser: 1000, runAsGroup: 1000}
                      readinessProbe:
                        tcpSocket: {port: 2222}
        # It runs ranks too, and starts once the other nodes have their data.
        - name: launcher
          dependsOn:
            - {name: node, status: Ready}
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
                      securityContext: {runAsUser: 1000, runAsGroup: 1000}
