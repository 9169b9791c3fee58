# One tenant's syncer. An overlay adds the ConfigMaps "inputs" and "namespace-template", and the component ../named.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: syncer-TENANT
resources: [namespace.yaml, account.yaml, deployment.yaml, service.yaml]
labels:
  - pairs: {app.kubernetes.io/name: syncer}
    includeSelectors: true
