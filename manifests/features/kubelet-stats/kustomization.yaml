# Turns --kubelet-stats on. List it before ../named.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - binding.yaml
patches:
  - target: {kind: Deployment, name: syncer}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: SYNCER_KUBELET_STATS, value: "true"}
  # Each mirror takes one of these ports, so add more for more nodes.
  - target: {kind: Service, name: syncer}
    patch: |
      - {op: add, path: /spec/ports/-, value: {name: node-1, port: 10551, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-2, port: 10552, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-3, port: 10553, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-4, port: 10554, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-5, port: 10555, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-6, port: 10556, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-7, port: 10557, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-8, port: 10558, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-9, port: 10559, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-10, port: 10560, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-11, port: 10561, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-12, port: 10562, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-13, port: 10563, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-14, port: 10564, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-15, port: 10565, targetPort: kubelet}}
      - {op: add, path: /spec/ports/-, value: {name: node-16, port: 10566, targetPort: kubelet}}
