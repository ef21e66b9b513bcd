apiVersion: v1
kind: Service
metadata: {name: tasks}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # tasks find each other before they are ready
  selector: {trainshed/task: "true"}
  ports: [{name: grpc, port: 2222}]
---
# TensorFlow's servers, the chief's too, run whatever reaches their port. Only tasks may reach it.
# This protects nothing unless the cluster's network plug-in enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: tasks}
spec:
  podSelector: {matchLabels: {trainshed/task: "true"}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {trainshed/task: "true"}}}]
      ports: [{port: 2222}]
