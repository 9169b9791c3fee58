# Running pods have this ClusterIP as their name server, so never recreate it under another.
apiVersion: v1
kind: Service
metadata:
  name: syncer
spec:
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP}
    - {name: kubelet, port: 10550, targetPort: kubelet}
    - {name: metrics, port: 8080, targetPort: metrics}
