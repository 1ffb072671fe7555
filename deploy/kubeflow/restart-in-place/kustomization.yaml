# Restarts a crashed trainer inside its pod, which keeps the sidecar and its cache. List it after `sidecar`.
# It needs Kubernetes 1.35, or 1.34 with the feature gate ContainerRestartRules.
# These restarts do not count towards the Job's backoffLimit, so give the TrainJob an activeDeadlineSeconds.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
replacements:
  - source: {kind: ConfigMap, name: shardfeed-restart-policy, fieldPath: data.policy}
    targets:
      - select: {group: trainer.kubeflow.org}
        reject: [{kind: TrainJob}]
        fieldPaths:
          - spec.template.spec.replicatedJobs.[name=node].template.spec.template.spec.containers.[name=node].restartPolicy
        options: {create: true}
