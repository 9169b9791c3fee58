apiVersion: apps/v1
kind: Deployment
metadata:
  name: syncer
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      serviceAccountName: syncer
      # The Service's variables would start with SYNCER_, as the flags' do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: syncer}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: syncer
          image: syncer:dev
          command: [syncer]
          # Variables and not arguments: a patch merges them by name, and `kubectl exec ... syncer status` gets them.
          env:
            - name: SYNCER_TENANT_NAME
              valueFrom:
                configMapKeyRef: {name: inputs, key: tenant}
            - {name: SYNCER_TENANT_KUBECONFIG, value: /etc/syncer/tenant/value}
            - {name: SYNCER_ADVERTISE_SERVICE, value: syncer-$(SYNCER_TENANT_NAME)/syncer}
            - {name: SYNCER_NAMESPACE_ROLE, value: syncer-namespace}
            - {name: SYNCER_NAMESPACE_TEMPLATE, value: /etc/syncer/template/namespace-template.yaml}
            - {name: SYNCER_DNS_PORT, value: "5353"}
            - {name: SYNCER_METRICS_ADDRESS, value: ":8080"}
            - {name: SYNCER_LEADER_ELECT, value: "true"}
            - {name: SYNCER_SHUTDOWN_DELAY, value: 10s}
            - {name: SYNCER_LOG_FORMAT, value: json}
          ports:
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353, protocol: TCP}
            - {name: kubelet, containerPort: 10550}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          # Whole volumes: a subPath would never show a rotated Secret.
          volumeMounts:
            - {name: kubeconfig, mountPath: /etc/syncer/tenant, readOnly: true}
            - {name: template, mountPath: /etc/syncer/template, readOnly: true}
      volumes:
        - name: kubeconfig
          secret: {secretName: KUBECONFIG-SECRET}
        - name: template
          configMap: {name: namespace-template}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: syncer
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: syncer}
