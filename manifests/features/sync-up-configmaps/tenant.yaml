# Apply this in the tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-sync-up-configmaps
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: syncer-sync-up-configmaps
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-sync-up-configmaps}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
