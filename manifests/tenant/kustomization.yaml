# Applied to the TENANT's cluster: the rights of the user "syncer", and of the API server towards its nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [roles.yaml]
