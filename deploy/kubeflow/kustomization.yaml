apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - runtimes/torch.yaml
  - runtimes/deepspeed.yaml
  - runtimes/flux.yaml
  - runtimes/jax.yaml
  - runtimes/xgboost.yaml
components:
  - sidecar
images:
  # Set newName to where you pushed the result of `make image`.
  - name: shardfeed
    newName: localhost/shardfeed
    newTag: 0.1.0
  # Your framework with the shardfeed package. A TrainJob's spec.trainer.image overrides it, except with DeepSpeed.
  - name: shardfeed-trainer
    newName: localhost/shardfeed-trainer
    newTag: 0.1.0
