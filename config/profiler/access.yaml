apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-profiler
  namespace: sluice-system
---
# RBAC cannot name "its own Node", so the policy narrows what the role below allows.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sluice-profiler
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: profiler
      expression: request.userInfo.username == 'system:serviceaccount:sluice-system:sluice-profiler'
  variables:
    - name: pairs
      expression: >-
        [[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})],
         [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]]
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
        == [object.metadata.name]
      message: The profiler may change only the Node that its pod runs on.
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
        object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
        variables.pairs.all(pair, pair.all(side, side.all(key,
          key.startsWith('profile.sluice.dev/') || pair[0][?key] == pair[1][?key])))
      message: The profiler may change only labels and annotations under profile.sluice.dev/.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sluice-profiler
spec:
  policyName: sluice-profiler
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-profiler
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-profiler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-profiler}
subjects:
  - {kind: ServiceAccount, name: sluice-profiler, namespace: sluice-system}
