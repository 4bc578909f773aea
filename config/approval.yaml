# The virtual kubelet approves its own serving certificate. RBAC can give that right only for every
# name and address, so this policy narrows it to the address of the pod that asks.
#
# CEL cannot parse a signing request. So the policy decodes it, and compares it byte for byte with
# what vkubelet/api/certificates.py writes. Only the key, the address and the signature may differ.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubelet-certificate.sluice.dev
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [certificatesigningrequests/approval]
  matchConditions:
    - name: virtual-kubelet
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:sluice-vkubelet$')
    - name: no-pod-or-its-own
      expression: >-
        params == null || params.metadata.uid in
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].orValue([])
  variables:
    - name: digits
      expression: "'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/'"
    # By their codes, the characters that PEM uses. Any other is a dot.
    - name: ascii
      expression: >-
        '..........\n..................... ..........+.-./0123456789...=..' +
        '.ABCDEFGHIJKLMNOPQRSTUVWXYZ......abcdefghijklmnopqrstuvwxyz'
    # Four digits of base64 are three bytes. The request is base64 of PEM, which holds base64 of DER.
    - name: pem
      expression: >-
        oldObject.spec.request.replace('=', 'A').findAll('....')
        .map(four, four.split('').map(digit, variables.digits.indexOf(digit)))
        .map(n, [n[0] * 4 + n[1] / 16, n[1] % 16 * 16 + n[2] / 4, n[2] % 4 * 64 + n[3]]
          .map(code, code < size(variables.ascii) ? variables.ascii.charAt(code) : '.').join())
        .join()
    - name: der
      expression: >-
        variables.pem.split('-----')[2].replace('\n', '').replace('=', 'A').findAll('....')
        .map(four, four.split('').map(digit, variables.digits.indexOf(digit)))
        .map(n, '%x'.format([(((64 + n[0]) * 64 + n[1]) * 64 + n[2]) * 64 + n[3]]).substring(1))
        .join()
    # Version 1, O=system:nodes, CN=system:node:sluice-vkubelet, and a P-256 key.
    - name: subjectAndKey
      expression: >-
        '020100303d31153013060355040a0c0c' + '%x'.format(['system:nodes']) +
        '3124302206035504030c1b' + '%x'.format(['system:node:sluice-vkubelet']) +
        '3059301306072a8648ce3d020106082a8648ce3d03010703420004.{128}'
    # All that is signed. Its lengths leave room for one extension, which has one IP address.
    - name: ipv4
      expression: >-
        variables.der.find('^3082....3081c1' + variables.subjectAndKey +
        'a022302006092a864886f70d01090e31133011300f0603551d11040830068704.{8}')
    - name: ipv6
      expression: >-
        variables.der.find('^3082....3081cd' + variables.subjectAndKey +
        'a02e302c06092a864886f70d01090e311f301d301b0603551d11041430128710.{32}')
    - name: address
      expression: >-
        !variables.pem.matches('^-----BEGIN CERTIFICATE REQUEST-----\n[A-Za-z0-9+/=\n]+' +
          '-----END CERTIFICATE REQUEST-----\n[.]{0,2}$') ? '' :
        variables.ipv4 != '' ? variables.ipv4.find('.{8}$').findAll('..')
          .map(pair, pair.split('').map(digit, '0123456789abcdef'.indexOf(digit)))
          .map(n, string(n[0] * 16 + n[1])).join('.') :
        variables.ipv6 != '' ? string(ip(variables.ipv6.find('.{32}$').findAll('....').join(':'))) :
        ''
    # A token that is bound to a pod is valid only while that pod exists, so the second binding below
    # finds it.
    - name: inPod
      expression: >-
        request.userInfo.username == 'system:serviceaccount:sluice-system:sluice-vkubelet' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].hasValue()
  validations:
    - expression: oldObject.spec.username == request.userInfo.username
      reason: Forbidden
      message: The virtual kubelet may decide only its own requests.
    - expression: variables.address != ''
      reason: Forbidden
      message: The request must name the virtual kubelet and one IP address, and nothing else.
    - expression: >-
        params == null ||
        params.status.?podIPs.orValue([]).exists(item, item.ip == variables.address)
      reason: Forbidden
      messageExpression: "variables.address + ' is not an address of the pod ' + params.metadata.name"
    - expression: >-
        variables.inPod ||
        authorizer.group('sluice.dev').resource('addresses').name(variables.address)
          .check('use').allowed()
      reason: Forbidden
      messageExpression: >-
        'Outside a pod of sluice-system, the virtual kubelet needs the verb use on ' +
        'addresses.sluice.dev, for the name ' + variables.address
---
# Once with no pod,
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubelet-certificate.sluice.dev
spec:
  policyName: kubelet-certificate.sluice.dev
  validationActions: [Deny]
---
# and once for each pod that could be the one that asks.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubelet-certificate-pods.sluice.dev
spec:
  policyName: kubelet-certificate.sluice.dev
  validationActions: [Deny]
  paramRef: {namespace: sluice-system, selector: {}, parameterNotFoundAction: Allow}
