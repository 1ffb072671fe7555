# Adds the daemon to the job `node` of every ClusterTrainingRuntime, and to `launcher` in DeepSpeed's.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod.yaml
replacements:
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.restartPolicy"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.restartPolicy"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.restartPolicy"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.securityContext.fsGroup"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.securityContext.fsGroup"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.securityContext.fsGroup"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.securityContext.fsGroupChangePolicy"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.securityContext.fsGroupChangePolicy"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.securityContext.fsGroupChangePolicy"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.volumes.[name=shardfeed-socket]"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.volumes.[name=shardfeed-socket]"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.volumes.[name=shardfeed-socket]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.volumes.[name=shardfeed-cache]"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.volumes.[name=shardfeed-cache]"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.volumes.[name=shardfeed-cache]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.initContainers.[name=shardfeed]"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.initContainers.[name=shardfeed]"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.initContainers.[name=shardfeed]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.initContainers.[name=shardfeed-wait]"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.initContainers.[name=shardfeed-wait]"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.initContainers.[name=shardfeed-wait]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.containers.[name=node].env.[name=SHARDFEED_SOCKET]"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.containers.[name=node].env.[name=SHARDFEED_SOCKET]"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.containers.[name=node].env.[name=SHARDFEED_SOCKET]"]
        options: {create: true}
  - source: {kind: Pod, name: shardfeed-sidecar, fieldPath: "spec.containers.[name=node].volumeMounts.[name=shardfeed-socket]"}
    targets:
      - select: {kind: ClusterTrainingRuntime}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.containers.[name=node].volumeMounts.[name=shardfeed-socket]"]
        options: {create: true}
      - select: {kind: ClusterTrainingRuntime, labelSelector: trainer.kubeflow.org/framework=deepspeed}
        fieldPaths: ["spec.template.spec.replicatedJobs.[name=launcher].template.spec.template.spec.containers.[name=node].volumeMounts.[name=shardfeed-socket]"]
        options: {create: true}
