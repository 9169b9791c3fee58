# Apply this in the tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-reserve-addresses
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [syncer.internal.addresses]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: syncer-reserve-addresses
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-reserve-addresses}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: syncer-reserve-addresses
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [syncer.internal.addresses]
    verbs: [get, patch, delete]
  # For a trial that is never stored: whether the tenant would take an address.
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: syncer-reserve-addresses
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: syncer-reserve-addresses}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
