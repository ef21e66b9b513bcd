# server.yaml has what the two have in common.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ps}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: trainshed, app.kubernetes.io/component: ps}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainshed, app.kubernetes.io/component: ps}
    spec:
      containers:
        - name: trainshed
          image: trainshed-cpu
          args: [serve, --role=ps, --stay]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: worker
  annotations: {trainshed/runs-shards: "true"}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: trainshed, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainshed, app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: trainshed
          image: trainshed-cpu
          args: [serve, --role=worker, --stay]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
