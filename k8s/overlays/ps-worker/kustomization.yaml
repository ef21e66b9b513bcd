# A chief Job, with ps and worker StatefulSets on CPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
components:
  - ../../components/cluster
  - ../../components/hardened
  - ../../settings
