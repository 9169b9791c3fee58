kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
# As in the lab: by default, a changed Secret takes a minute to show in its pod.
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    syncFrequency: 3s
