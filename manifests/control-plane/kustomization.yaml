# An example of a tenant's control plane, for the syncer's namespace. hack/tenant makes its Secret "pki".
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [control-plane.yaml]
labels:
  - pairs: {app.kubernetes.io/name: control-plane}
    includeSelectors: true
