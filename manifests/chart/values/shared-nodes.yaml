# A tenant among others on the nodes of one pool, with a small budget.
flags:
  nodeSelector: {pool: shared}
  tenantQuota:
    pods: 100
    requests.cpu: 4
    requests.memory: 16Gi
    requests.storage: 100Gi
    services.loadbalancers: 0
    services.nodeports: 0
