apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shardfeed
resources:
  - daemonset.yaml
images:
  # Set newName to where you pushed the result of `make image`.
  - name: shardfeed
    newName: localhost/shardfeed
    newTag: 0.1.0
