# Applied once to the super cluster, and shared by all tenants.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [features.yaml, fence.yaml, roles.yaml]
