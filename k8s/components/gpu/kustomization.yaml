# Gives GPUs to what runs the shards: the workers or, where there are none, the Job.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - {path: nodes.yaml, target: {kind: Job|StatefulSet|Deployment}}
  - {path: pod.yaml, target: {annotationSelector: trainshed/runs-shards=true}}
