# What every pod has in common: Restricted Pod Security, a read-only root and a scratch /tmp.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Job|StatefulSet|Deployment}
    path: pod.yaml
