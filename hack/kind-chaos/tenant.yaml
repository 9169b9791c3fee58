# What the tenant's control plane needs beside the chart: room for its etcd and its audit log, and a fixed port.
apiVersion: v1
kind: Namespace
metadata:
  name: syncer-one
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: tenant-etcd}
spec:
  storageClassName: etcd
  capacity: {storage: 4Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/tenant-etcd}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: audit}
spec:
  storageClassName: audit
  capacity: {storage: 4Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/log/audit}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: audit, namespace: syncer-one}
spec:
  storageClassName: audit
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: chaos, namespace: syncer-one}
spec:
  type: NodePort
  selector: {app.kubernetes.io/name: control-plane}
  publishNotReadyAddresses: true
  ports: [{port: 443, targetPort: https, nodePort: 30443}]
