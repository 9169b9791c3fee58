apiVersion: v1
kind: Secret
metadata:
  name: greeting
stringData:
  text: hello from the tenant
---
apiVersion: v1
kind: Pod
metadata:
  name: with-secret
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sh, -c, 'echo "$GREETING"; exec sleep 86400']
      env:
        - name: GREETING
          valueFrom:
            secretKeyRef: {name: greeting, key: text}
---
# The Secret "late" does not exist yet. The pod runs all the same.
apiVersion: v1
kind: Pod
metadata:
  name: optional-secret
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1
      command: [sleep, "86400"]
      volumeMounts:
        - {name: late, mountPath: /late}
  volumes:
    - name: late
      secret: {secretName: late, optional: true}
