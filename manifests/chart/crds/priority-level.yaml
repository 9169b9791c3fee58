# No definition, but like one it is shared by all tenants: Helm creates what is in crds/ once, and never changes or
# deletes it. So your own changes to it stay.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: syncers
spec:
  type: Limited
  limited:
    # As many as all other service accounts have together.
    nominalConcurrencyShares: 100
    lendablePercent: 90
    limitResponse:
      type: Queue
      queuing: {queues: 256, handSize: 6, queueLengthLimit: 50}
