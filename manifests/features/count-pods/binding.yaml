apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: count.pods.syncer-TENANT
  labels: {syncer.internal/feature: count-pods}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-count-pods}
subjects: [{kind: ServiceAccount, name: syncer, namespace: syncer-TENANT}]
