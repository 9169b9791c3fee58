# RBAC cannot confine a right to a prefix. This confines each syncer's cluster-wide writes to its own tenant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: syncer-fence
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [namespaces]
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [rolebindings]
  # By right and not by name, so that nobody gets the ClusterRole "syncer" without the fence.
  # Administrators have every verb, and so "skip" too.
  matchConditions:
    - name: has-the-syncers-role
      expression: >-
        authorizer.group('syncer.internal').resource('fences').check('obey').allowed()
        && !authorizer.group('syncer.internal').resource('fences').check('skip').allowed()
  variables:
    # Add the labels and annotations that your mutating webhooks put on every new namespace.
    - name: openKeys
      expression: "['kubernetes.io/metadata.name', 'pod-security.kubernetes.io/enforce']"
    - name: home
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:syncer(-[a-z0-9]+)+:syncer$')
        ? request.userInfo.username.split(':')[2] : ''
    - name: tenant
      expression: "variables.home == '' ? '' : variables.home.substring(size('syncer-'))"
    - name: isNamespace
      expression: request.resource.resource == 'namespaces'
    - name: writesNamespace
      expression: variables.isNamespace && request.operation != 'DELETE'
    # The namespace that is touched, before and after.
    - name: touched
      expression: >-
        (variables.isNamespace ? [object, oldObject] : [dyn(namespaceObject)]).filter(n, n != null)
    - name: labelsAndAnnotations
      expression: >-
        [object, oldObject].map(n, n == null ? [{}, {}] : [n.metadata.?labels.orValue({}), n.metadata.?annotations.orValue({})])
  validations:
    - expression: variables.tenant != ''
      message: the ClusterRole syncer is only for a ServiceAccount "syncer" in a namespace "syncer-TENANT"
      reason: Forbidden
    - expression: >-
        size(variables.touched) > 0 && variables.touched.all(n,
          n.metadata.name.startsWith(variables.tenant + '--')
          && n.metadata.?labels[?'syncer.internal/tenant'].orValue('') == variables.tenant)
      message: a syncer may touch only namespaces that have its tenant's prefix and label
      reason: Forbidden
    - expression: >-
        !variables.writesNamespace
        || has(object.metadata.labels) && 'pod-security.kubernetes.io/enforce' in object.metadata.labels
        && authorizer.group('syncer.internal').resource('podsecuritylevels').namespace(variables.home)
          .name(object.metadata.labels['pod-security.kubernetes.io/enforce']).check('use').allowed()
      message: a super namespace must enforce a pod security level that the syncer's Role lists
      reason: Forbidden
    # Other keys could pin pod security to an old version, opt out of a webhook or match a network policy.
    - expression: >-
        !variables.writesNamespace || [0, 1].all(part,
          [variables.labelsAndAnnotations.map(n, n[part])].all(maps, maps.all(m, m.all(key,
            key.startsWith('syncer.internal/') || key in variables.openKeys || maps[0][?key] == maps[1][?key]))))
      message: a syncer may change only its own labels and annotations on a namespace
      reason: Forbidden
    - expression: >-
        variables.isNamespace || request.operation == 'DELETE'
        || object.metadata.name == 'syncer.internal.access' && object.roleRef.kind == 'ClusterRole'
        && object.?subjects.orValue([]).all(s,
          s.kind == 'ServiceAccount' && s.name == 'syncer' && s.?namespace.orValue('') == variables.home)
      message: a syncer may bind only itself, to a ClusterRole, as syncer.internal.access
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: syncer-fence
spec:
  policyName: syncer-fence
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: syncer-fence-volumes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [persistentvolumes]
  matchConditions:
    - name: has-the-syncers-role
      expression: >-
        authorizer.group('syncer.internal').resource('fences').check('obey').allowed()
        && !authorizer.group('syncer.internal').resource('fences').check('skip').allowed()
  variables:
    - name: both
      expression: "[dyn(object), dyn(oldObject)]"
  validations:
    - expression: >-
        request.userInfo.username.matches('^system:serviceaccount:syncer(-[a-z0-9]+)+:syncer$')
        && variables.both.all(v, v.spec.?claimRef.?namespace.orValue('')
          .startsWith(request.userInfo.username.split(':')[2].substring(size('syncer-')) + '--'))
      message: a syncer may move a volume only between claims in namespaces that have its tenant's prefix
      reason: Forbidden
    - expression: >-
        variables.both.all(v, v.spec.all(key,
          key == 'claimRef' || variables.both[0].spec[?key] == variables.both[1].spec[?key]))
        && ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key,
          variables.both[0].metadata[?key] == variables.both[1].metadata[?key])
      message: a syncer may change nothing of a volume but its claim
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: syncer-fence-volumes
spec:
  policyName: syncer-fence-volumes
  validationActions: [Deny]
