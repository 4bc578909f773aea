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
    # The second is how `invite` finds out, with no right of its own, that this is in force.
    - name: invited
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:sluice-join-') ||
        (request.dryRun && object.spec.invitation == 'sluice-join-probe')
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
# RBAC cannot tell virtual Nodes from real ones, so this confines the account in a Slurm Cluster's
# kubeconfig to the Nodes of Slurm's machines.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-access.sluice.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [nodes]}
  matchConditions:
    - name: node-access
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:sluice-node-access$')
  validations:
    - expression: >-
        [oldObject, object].all(node,
        node == null || node.metadata.?labels[?'sluice.dev/virtual-node'].orValue('') == 'machine')
      message: A Slurm Cluster's kubeconfig is only for the virtual Nodes of its machines.
---
# Where a manifest gives up `replicas` for the annotation, kubectl removes the field, and Cluster API
# then makes it 1.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: initial-replicas.sluice.dev
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [machinedeployments]
  matchConditions:
    - name: annotated
      expression: object.metadata.?annotations[?'sluice.dev/initial-replicas'].hasValue()
  validations:
    - expression: object.metadata.annotations['sluice.dev/initial-replicas'].matches('^[0-9]{1,6}$')
      message: sluice.dev/initial-replicas must be a whole number in quotes, such as "4".
    - expression: >-
        oldObject == null ||
        oldObject.metadata.?annotations[?'sluice.dev/initial-replicas'].hasValue() ||
        object.spec.?replicas.orValue(1) != 1 || oldObject.spec.?replicas.orValue(1) == 1
      message: >-
        Taking replicas out of this manifest would scale the group to 1. Run `kubectl apply
        set-last-applied --filename FILE` first, or keep that field.
