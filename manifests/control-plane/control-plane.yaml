apiVersion: v1
kind: Service
metadata:
  name: control-plane
spec:
  ports: [{name: https, port: 443, targetPort: https}]
---
# One pod, so that etcd listens on loopback only. There is no scheduler: the super cluster's does that work.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: control-plane
spec:
  serviceName: control-plane
  replicas: 1
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # Sidecars, so that each starts after what it needs and stops before it.
      initContainers:
        - name: etcd
          image: registry.k8s.io/etcd:3.6.5-0
          restartPolicy: Always
          command:
            - etcd
            - --data-dir=/data/etcd
            - --listen-client-urls=http://127.0.0.1:2379
            - --advertise-client-urls=http://127.0.0.1:2379
            - --listen-peer-urls=http://127.0.0.1:2380
            - --initial-advertise-peer-urls=http://127.0.0.1:2380
            - --initial-cluster=default=http://127.0.0.1:2380
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext: &locked
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
        - name: apiserver
          image: registry.k8s.io/kube-apiserver:v1.34.3
          restartPolicy: Always
          command:
            - kube-apiserver
            - --advertise-address=$(POD_IP)
            - --etcd-servers=http://127.0.0.1:2379
            - --service-cluster-ip-range=10.96.0.0/16
            - --authorization-mode=RBAC
            - --client-ca-file=/pki/ca.crt
            - --tls-cert-file=/pki/apiserver.crt
            - --tls-private-key-file=/pki/apiserver.key
            - --service-account-issuer=https://kubernetes.default.svc.cluster.local
            - --service-account-key-file=/pki/sa.key
            - --service-account-signing-key-file=/pki/sa.key
            - --kubelet-client-certificate=/pki/kubelet-client.crt
            - --kubelet-client-key=/pki/kubelet-client.key
            - --kubelet-preferred-address-types=InternalIP
            # Webhooks by their pods' addresses: a Service's own may not be the one that works.
            - --enable-aggregator-routing
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports: [{name: https, containerPort: 6443}]
          startupProbe:
            httpGet: &ready {path: /readyz, port: 6443, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            httpGet: *ready
            periodSeconds: 5
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 384Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The official binary has this as a file capability, and cannot be executed without it.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts: [{name: pki, mountPath: /pki, readOnly: true}]
      containers:
        - name: controller-manager
          image: registry.k8s.io/kube-controller-manager:v1.34.3
          command:
            - kube-controller-manager
            - --kubeconfig=/pki/controller-manager.kubeconfig
            - --use-service-account-credentials
            - --leader-elect=false
            - --secure-port=0
            - --root-ca-file=/pki/ca.crt
            - --service-account-private-key-file=/pki/sa.key
            - --cluster-signing-cert-file=/pki/ca.crt
            - --cluster-signing-key-file=/pki/ca.key
            - --flex-volume-plugin-dir=/tmp
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext: *locked
          volumeMounts: [{name: pki, mountPath: /pki, readOnly: true}]
      volumes:
        - name: pki
          secret: {secretName: pki}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
