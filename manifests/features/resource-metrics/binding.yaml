apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resource.metrics.syncer-TENANT
  labels: {syncer.internal/feature: resource-metrics}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-resource-metrics}
subjects: [{kind: ServiceAccount, name: syncer, namespace: syncer-TENANT}]
