# Apply this in the tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-allow-runtime-handler
rules:
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: syncer-allow-runtime-handler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-allow-runtime-handler}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
