# Apply this in the tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-resource-metrics
rules:
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [create]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1beta1.metrics.k8s.io]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: syncer-resource-metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-resource-metrics}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: syncer-resource-metrics
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [services, endpoints]
    verbs: [create]
  - apiGroups: [""]
    resources: [services, endpoints]
    resourceNames: [syncer-resource-metrics]
    verbs: [get, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: syncer-resource-metrics
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: syncer-resource-metrics}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: syncer}]
