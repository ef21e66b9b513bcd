# Only the chief mounts data and runs, so one node at a time is enough.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: runs}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
---
# TensorBoard reads this while the chief writes it, perhaps on another node. On a cluster of one
# node, ReadWriteOnce will do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: summaries}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
