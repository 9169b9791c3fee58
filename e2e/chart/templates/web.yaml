apiVersion: v1
kind: ConfigMap
metadata: {name: page}
data: {index.html: {{ .Values.greeting | quote }}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {checksum/page: {{ .Values.greeting | sha256sum | quote }}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1
          command: [httpd, -f, -p, "8080", -h, /www]
          # A controller makes this Secret, and only once the pod exists.
          envFrom: [{secretRef: {name: issued}}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          volumeMounts: [{name: page, mountPath: /www}]
      volumes: [{name: page, configMap: {name: page}}]
