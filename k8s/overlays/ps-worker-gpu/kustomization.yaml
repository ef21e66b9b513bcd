# A chief Job, with ps tasks on CPUs and workers on several GPUs each.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../components/cluster
  - ../../components/gpu
  - ../../components/hardened
  - ../../settings
