# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sluiceremediations.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SluiceRemediation
    listKind: SluiceRemediationList
    plural: sluiceremediations
    singular: sluiceremediation
    categories:
    - sluice
    - cluster-api
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Cluster
      type: string
      jsonPath: .metadata.labels.cluster\.x-k8s\.io/cluster-name
      priority: 0
    - name: Reboots
      type: integer
      jsonPath: .status.reboots
      priority: 0
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      priority: 0
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: Reboots the Host of the Machine that owns this, and deletes the Machine if that fails.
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
              reboots:
                default: 0
                description: How many have been tried.
                type: integer
              rebootedAt:
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
                description: When the last one began.
              endedBoot:
                type: string
                description: The boot that it ended, if the Host still answered.
            type: object
            description: What has been tried.
          spec:
            properties:
              reboots:
                default: 1
                description: How many reboots are tried before the Machine is deleted.
                maximum: 10
                minimum: 0
                type: integer
              timeoutSeconds:
                default: 900
                description: How long the Machine may take to become healthy after each.
                maximum: 86400
                minimum: 1
                type: integer
            type: object
            description: What to try.
        type: object
