# Nobody has these until a component in ../features binds one to a tenant's syncer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-resource-metrics
rules:
  - apiGroups: [metrics.k8s.io]
    resources: [nodes]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-kubelet-stats
rules:
  # Never nodes/proxy, which is the right to run commands in every pod.
  - apiGroups: [""]
    resources: [nodes/metrics, nodes/stats]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-count-pods
rules:
  # This shows the syncer the spec of every pod in the super cluster.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
