# Generated from sluice/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostleases.sluice.dev
  labels:
    clusterctl.cluster.x-k8s.io/move-hierarchy: ''
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: HostLease
    listKind: HostLeaseList
    plural: hostleases
    singular: hostlease
    categories:
    - sluice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: Lends a person machines, with their SSH key, until a time.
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
          spec:
            properties:
              type:
                default: VM
                description: Virtual machines that are made for the lease, or whole Hosts of the pool.
                enum:
                - VM
                - Host
                type: string
              count:
                default: 1
                description: How many.
                maximum: 64
                minimum: 1
                type: integer
              user:
                description: The account to log in as.
                maxLength: 64
                pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                type: string
              until:
                description: When the lease ends.
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
            required:
            - user
            - until
            type: object
            description: What is lent, to whom, and until when.
        required:
        - spec
        type: object
