# Only the syncer, for a control plane of Cluster API's, Kamaji's or k0smotron's.
kubeconfigSecret:
  name: acme-kubeconfig
  key: value
flags:
  # Turn these on if that API server reaches the syncer's ClusterIP, and has an aggregation layer.
  resourceMetrics: false
  reserveAddresses: false
# Put your API server's address here, or a selector for its pods.
extraTemplate:
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: api-server}
    spec:
      podSelector: {}
      policyTypes: [Ingress, Egress]
      ingress: [{from: [{ipBlock: {cidr: 192.0.2.10/32}}]}]
      egress: [{to: [{ipBlock: {cidr: 192.0.2.10/32}}]}]
