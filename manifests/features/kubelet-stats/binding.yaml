apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubelet.stats.syncer-TENANT
  labels: {syncer.internal/feature: kubelet-stats}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-kubelet-stats}
subjects: [{kind: ServiceAccount, name: syncer, namespace: syncer-TENANT}]
