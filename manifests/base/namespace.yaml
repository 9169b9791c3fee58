# The fence reads the tenant's name from this one.
apiVersion: v1
kind: Namespace
metadata:
  name: syncer-TENANT
  labels:
    pod-security.kubernetes.io/enforce: restricted
