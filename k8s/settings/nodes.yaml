# For the pods that run the shards: the workers or, where there are none, the Job.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      runtimeClassName: null  # such as nvidia, where that is not the nodes' default
      # nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
