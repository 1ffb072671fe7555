# Only holds the value to copy. It is not installed.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shardfeed-restart-policy
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  policy: OnFailure
