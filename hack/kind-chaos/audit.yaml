# The syncer's writes, in either cluster. Only a deletion's body is kept, for its preconditions.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources: [{group: authentication.k8s.io}, {group: authorization.k8s.io}]
  - level: Request
    users: [syncer, "system:serviceaccount:syncer-one:syncer"]
    verbs: [delete]
  - level: Metadata
    users: [syncer, "system:serviceaccount:syncer-one:syncer"]
    verbs: [create, update, patch, deletecollection]
