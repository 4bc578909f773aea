# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostrequests.sluice.dev
  labels: {}
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: HostRequest
    listKind: HostRequestList
    plural: hostrequests
    singular: hostrequest
    categories:
    - sluice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Address
      type: string
      jsonPath: .spec.address
      priority: 0
    - name: Approved
      type: string
      jsonPath: .status.conditions[?(@.type=="Approved")].status
      priority: 0
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Approved")].reason
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Approved")].message
      priority: 1
    - name: Description
      type: string
      jsonPath: .spec.description
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: A machine asks to become the Host of this name. Nothing contacts it until it is approved.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          status:
            properties:
              conditions:
                description: What holds now, and why.
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      default: ''
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      default: ''
                      description: The cause and the remedy, for people.
                      type: string
                    lastTransitionTime:
                      type: string
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      description: The generation that the condition describes.
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                type: integer
                description: The last generation that was reconciled to the end.
            type: object
            description: The admin's decision, which `sluice host approve` and `deny` write.
          spec:
            properties:
              invitation:
                description: The ServiceAccount whose token made the request. The API server checks this.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              address:
                description: Where the machine says that the manager can reach it.
                maxLength: 253
                pattern: ^[A-Za-z0-9:][-A-Za-z0-9.:]*$
                type: string
              port:
                default: 22
                description: SSH port.
                maximum: 65535
                minimum: 1
                type: integer
              user:
                default: root
                description: SSH account.
                maxLength: 64
                pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                type: string
              hostKey:
                description: The public host key, which approval pins.
                maxLength: 4096
                pattern: ^(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp[0-9]{3}) [A-Za-z0-9+/]+={0,2}$
                type: string
              description:
                default: ''
                description: What the machine says of itself. Nothing has checked it.
                maxLength: 200
                pattern: ^[ -~]*$
                type: string
            required:
            - invitation
            - address
            - hostKey
            type: object
            description: What the machine asks for.
            x-kubernetes-validations:
            - message: a request cannot be changed; deny it, and invite again
              rule: self == oldSelf
        required:
        - spec
        type: object
