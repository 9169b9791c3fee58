# Apply this in the tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-sync-up-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: syncer-sync-up-secrets
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-sync-up-secrets}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
