# Turns --resource-metrics on. List it before ../named.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - binding.yaml
patches:
  - target: {kind: Deployment, name: syncer}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: SYNCER_RESOURCE_METRICS, value: "true"}
