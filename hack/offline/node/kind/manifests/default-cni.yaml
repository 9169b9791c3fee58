# kind insists on applying something. The pod network is set up at boot.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kindnet, namespace: kube-system}
