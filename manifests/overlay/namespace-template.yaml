# Goes into each of the tenant's super namespaces before its first pod. $(TENANT) is the tenant's name.

# The quota refuses a container without requests. No default limit: it would refuse any larger request.
apiVersion: v1
kind: LimitRange
metadata:
  name: tenant
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 10m, memory: 32Mi}
---
# Counts per namespace: a tenant can have this much --max-namespaces times. --tenant-quota bounds the whole tenant.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: tenant
spec:
  hard:
    requests.cpu: "16"
    requests.memory: 64Gi
    requests.storage: 500Gi
    count/pods: "500"
    count/secrets: 1k
    count/configmaps: 1k
    persistentvolumeclaims: "50"
    services: "100"
    services.loadbalancers: "2"
    services.nodeports: "10"
---
# This blocks the internet and ingress controllers too. Append the files in ../policies to allow them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenant
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {syncer.internal/tenant: $(TENANT)}
        # Its API server calls webhooks.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: syncer-$(TENANT)}
          podSelector:
            matchLabels: {app.kubernetes.io/name: control-plane}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {syncer.internal/tenant: $(TENANT)}
    # Its API server. For one outside the super cluster, use an ipBlock.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: syncer-$(TENANT)}
          podSelector:
            matchLabels: {app.kubernetes.io/name: control-plane}
      ports: [{port: 6443, protocol: TCP}]
    # Its DNS.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: syncer-$(TENANT)}
          podSelector:
            matchLabels: {app.kubernetes.io/name: syncer}
      ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
