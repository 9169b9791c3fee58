# On top of values.yaml, once the first release has gone: the tenant's policies, and a budget.
# The suite sets the number of pods.
budget: true
flags:
  tenantQuota: {requests.cpu: null, requests.memory: null}
networkPolicy: {tenants: true}
syncer: {replicas: 2}
