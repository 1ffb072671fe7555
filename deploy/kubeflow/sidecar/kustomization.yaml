# Adds the daemon to the job `node` of every runtime, namespaced or not, and to `launcher` in those that use MPI.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - job.yaml
  - pod.yaml
replacements:
  # This one creates nothing, so a runtime with no job `node` is an error.
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: spec.containers.0.name}
    targets:
      - select: &all {group: trainer.kubeflow.org}
        reject: &jobs [{kind: TrainJob}]
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].name"]
  - source: {kind: Job, name: shardfeed-sidecar, fieldPath: "spec.podFailurePolicy"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.podFailurePolicy"]
        options: {create: true}
      - select: &mpi {group: trainer.kubeflow.org, labelSelector: "trainer.kubeflow.org/framework in (deepspeed,mlx,mpi,openmpi)"}
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.podFailurePolicy"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.restartPolicy"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.restartPolicy"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.restartPolicy"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.securityContext.fsGroup"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.securityContext.fsGroup"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.securityContext.fsGroup"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.securityContext.fsGroupChangePolicy"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.securityContext.fsGroupChangePolicy"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.securityContext.fsGroupChangePolicy"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.volumes.[name=shardfeed-socket]"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.volumes.[name=shardfeed-socket]"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.volumes.[name=shardfeed-socket]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.volumes.[name=shardfeed-cache]"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.volumes.[name=shardfeed-cache]"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.volumes.[name=shardfeed-cache]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.initContainers.[name=shardfeed]"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.initContainers.[name=shardfeed]"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.initContainers.[name=shardfeed]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.initContainers.[name=shardfeed-wait]"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.initContainers.[name=shardfeed-wait]"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.initContainers.[name=shardfeed-wait]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.containers.[name=node].env.[name=SHARDFEED_SOCKET]"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.containers.[name=node].env.[name=SHARDFEED_SOCKET]"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.containers.[name=node].env.[name=SHARDFEED_SOCKET]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.containers.[name=node].env.[name=SHARDFEED_JOB]"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.containers.[name=node].env.[name=SHARDFEED_JOB]"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.containers.[name=node].env.[name=SHARDFEED_JOB]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.containers.[name=node].volumeMounts.[name=shardfeed-socket]"}
    targets:
      - select: *all
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.containers.[name=node].volumeMounts.[name=shardfeed-socket]"]
        options: {create: true}
      - select: *mpi
        reject: *jobs
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.containers.[name=node].volumeMounts.[name=shardfeed-socket]"]
        options: {create: true}
