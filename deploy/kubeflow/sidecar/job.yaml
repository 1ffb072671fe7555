# What every training Job gets. It is never applied: kustomization.yaml copies its policy into the runtimes.
apiVersion: batch/v1
kind: Job
metadata:
  name: shardfeed-sidecar
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  # Another pod would meet the same bad option, source or data. A timeout and a full disk are tried again.
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {containerName: shardfeed-wait, operator: In, values: [2, 3, 4, 5, 6]}
