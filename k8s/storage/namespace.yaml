apiVersion: v1
kind: Namespace
metadata:
  name: trainshed
  labels: {pod-security.kubernetes.io/enforce: restricted}
