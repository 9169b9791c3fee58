# Writes the two values of the ConfigMap "inputs" wherever the base has a placeholder.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
transformers:
  - |
    apiVersion: builtin
    kind: NamespaceTransformer
    metadata: {name: placeholder, namespace: syncer-TENANT}
    unsetOnly: true
    fieldSpecs: [{path: metadata/namespace, create: true}]
  - |
    apiVersion: builtin
    kind: ReplacementTransformer
    metadata: {name: inputs}
    replacements:
      - source: {kind: ConfigMap, name: inputs, fieldPath: data.kubeconfigSecret}
        targets:
          - select: {kind: Deployment, name: syncer}
            fieldPaths: ["spec.template.spec.volumes.[name=kubeconfig].secret.secretName"]
      - source: {kind: ConfigMap, name: inputs, fieldPath: data.tenant}
        targets:
          - select: {namespace: syncer-TENANT}
            fieldPaths: [metadata.namespace]
            options: &suffix {delimiter: "-", index: 1}
          - select: {name: syncer-TENANT}
            fieldPaths: [metadata.name]
            options: *suffix
          - select: {kind: ClusterRoleBinding, labelSelector: syncer.internal/feature}
            fieldPaths: [metadata.name]
            options: *suffix
          - select: {kind: ClusterRoleBinding}
            fieldPaths: [subjects.0.namespace]
            options: *suffix
          - select: {kind: RoleBinding, name: syncer}
            fieldPaths: [subjects.0.namespace]
            options: *suffix
