# With --tenant-scheduler, lets the syncer see what others use of a node. List it before ../named.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - binding.yaml
