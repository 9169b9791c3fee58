kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    extraMounts: [{hostPath: hack/kind-chaos/audit.yaml, containerPath: /etc/audit.yaml, readOnly: true}]
    # The tenant's API server, by a way that outlasts the super cluster's.
    extraPortMappings: [{containerPort: 30443, listenAddress: 127.0.0.1}]
  - role: worker
  - role: worker
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    syncFrequency: 3s
    # A kubelet's own late cache must not be taken for the syncer's fault.
    configMapAndSecretChangeDetectionStrategy: Get
    # Or each killed container would stay down twice as long as the last.
    featureGates: {KubeletCrashLoopBackOffMax: true}
    crashLoopBackOff: {maxContainerRestartPeriod: 2s}
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        # So that a watch resumes across a restart, and the history has no gap.
        watch-cache: "false"
        audit-policy-file: /etc/audit.yaml
        audit-log-path: /var/log/audit/super.log
      extraVolumes:
        - {name: audit-policy, hostPath: /etc/audit.yaml, mountPath: /etc/audit.yaml, readOnly: true}
        - {name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit, pathType: DirectoryOrCreate}
    controllerManager:
      extraArgs: {leader-elect: "false", pvclaimbinder-sync-period: 1s}
    scheduler:
      extraArgs: {leader-elect: "false"}
