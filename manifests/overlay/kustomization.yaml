# One tenant. Copy this directory, and change the two inputs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
components:
  - ../named
configMapGenerator:
  - name: inputs
    literals:
      - tenant=example
      # In the namespace syncer-<tenant>, with the kubeconfig under the key "value".
      - kubeconfigSecret=example-kubeconfig
  - name: namespace-template
    files: [namespace-template.yaml]
