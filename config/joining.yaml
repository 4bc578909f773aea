# What the token of `sluice host invite` may do within its Role: make a request, once, in its own
# name. An owner reference would let it have a request collected, and then make another.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: host-requests.sluice.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [sluice.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [hostrequests]
  matchConditions:
    - name: invited
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:sluice-join-')
  validations:
    - expression: request.operation == 'CREATE'
      message: A request cannot be changed. Have the admin deny it, and invite the machine again.
    - expression: request.userInfo.username.endsWith(':' + object.spec.invitation)
      message: spec.invitation must name the invitation whose token is used.
    - expression: >-
        !has(object.metadata.labels) && !has(object.metadata.annotations) &&
        !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers)
      message: A request has a name, and no other metadata. The admin labels the Host.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: host-requests.sluice.dev
spec:
  policyName: host-requests.sluice.dev
  validationActions: [Deny]
