# The cpu overlay's Job as a CronJob, which runs nightly.sh on /runs/RUN.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainshed
resources: [../cpu]
configMapGenerator:
  - {name: nightly, files: [nightly.sh]}
patches:
  - {path: cron.yaml, target: {kind: Job}}
