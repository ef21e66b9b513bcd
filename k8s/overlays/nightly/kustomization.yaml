# A CronJob that runs nightly.sh on /runs/RUN.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../storage, cron.yaml]
configMapGenerator:
  - {name: nightly, files: [nightly.sh]}
components: [../../settings]
