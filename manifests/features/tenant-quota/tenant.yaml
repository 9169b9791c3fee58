# Apply this in the tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: syncer-tenant-quota
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [syncer.internal.quota]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: syncer-tenant-quota
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: syncer-tenant-quota}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
