# The CUDA image is only for amd64, and `trainshed manifests` gives one image to every pod.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/arch: amd64}
