# Only those who may use an account can make a pod that names it, or change what such a pod runs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: accounts.sluice.dev
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/ephemeralcontainers, replicationcontrollers]
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [daemonsets, deployments, replicasets, statefulsets]
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [jobs, cronjobs]
  matchConditions:
    # They only pass on a template, whose writer has been checked.
    - name: not-kubernetes-own-controllers
      expression: >-
        request.userInfo.username != 'system:kube-controller-manager' &&
        !request.userInfo.username.matches('^system:serviceaccount:kube-system:[a-z-]+-controller$')
  variables:
    - name: pods
      expression: >-
        (oldObject == null ? [dyn(object)] : [dyn(object), dyn(oldObject)]).map(it,
          it.spec.?jobTemplate.?spec.?template.orValue(it.spec.?template.orValue(it)))
    - name: account
      expression: variables.pods[0].?metadata.?annotations[?'sluice.dev/account'].orValue('')
    - name: work
      expression: >-
        variables.pods.map(pod, [
          pod.?metadata.?annotations[?'sluice.dev/account'].orValue(dyn('')),
          pod.?metadata.?annotations[?'sluice.dev/modules'].orValue(dyn(false)),
          pod.spec.?containers.orValue(dyn([])), pod.spec.?initContainers.orValue(dyn([])),
          pod.spec.?ephemeralContainers.orValue(dyn([])), pod.spec.?volumes.orValue(dyn([]))])
  validations:
    # Its job keeps the account that it was submitted with.
    - expression: >-
        request.resource.resource != 'pods' || oldObject == null ||
        variables.work[0][0] == variables.work[1][0]
      message: A pod's annotation sluice.dev/account cannot be added, changed or removed.
    - expression: >-
        variables.account == '' || variables.account == request.userInfo.username ||
        (oldObject != null && variables.work[0] == variables.work[1]) ||
        authorizer.group('sluice.dev').resource('accounts').namespace(request.namespace)
          .name(variables.account).check('use').allowed()
      reason: Forbidden
      messageExpression: >-
        request.userInfo.username + ' may not run pods as the account ' + variables.account +
        '. That takes the verb use on accounts.sluice.dev in this namespace.'
