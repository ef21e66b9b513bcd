# An idle pod on the volumes, to copy data in and results out.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../storage, files.yaml]
components:
  - ../../components/hardened
  - ../../settings
