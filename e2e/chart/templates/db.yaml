apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{port: 8080}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1
          command: [sh, -c, 'echo "$GREETING $(hostname -f)" >>/data/starts && exec httpd -f -p 8080 -h /data']
          env: [{name: GREETING, value: {{ .Values.greeting | quote }}}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: {{ .Values.storageClass | quote }}
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
