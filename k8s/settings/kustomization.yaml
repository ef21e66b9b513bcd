# What a user sets: the images here, the run's options in options.env, and what a cluster asks of
# its pods in the three patches.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: trainshed

images:
  - {name: trainshed-cpu, newName: trainshed, newTag: 0.3.0-cpu}
  - {name: trainshed-gpu, newName: trainshed, newTag: 0.3.0-gpu}

configMapGenerator:
  - {name: options, envs: [options.env]}

patches:
  - {path: accounts.yaml, target: {kind: Job|StatefulSet|Deployment}}
  - {path: nodes.yaml, target: {annotationSelector: trainshed/runs-shards=true}}
  - {path: queue.yaml, target: {kind: Job|StatefulSet}}

replacements:
  # A Job's template cannot change, so each run gets a Job of its own.
  - source: {kind: ConfigMap, name: options, fieldPath: data.RUN}
    targets:
      - select: {kind: Job}
        fieldPaths: [metadata.name]
        options: {delimiter: "-", index: 1}
  # Copied, not referenced, so that other options can change without restarting the servers.
  - source: {kind: ConfigMap, name: options, fieldPath: data.TRAINSHED_THREADS}
    targets:
      - select: {kind: StatefulSet}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=TRAINSHED_THREADS].value"]
