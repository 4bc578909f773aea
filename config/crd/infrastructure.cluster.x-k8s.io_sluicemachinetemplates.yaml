# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sluicemachinetemplates.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SluiceMachineTemplate
    listKind: SluiceMachineTemplateList
    plural: sluicemachinetemplates
    singular: sluicemachinetemplate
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
    - name: Selector
      type: string
      jsonPath: .spec.template.spec.hostSelector.matchLabels
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: The pattern for the SluiceMachines of a MachineDeployment or a control plane.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              template:
                properties:
                  metadata:
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                        description: Labels for the objects made from this template.
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                        description: Annotations for the objects made from this template.
                    type: object
                    description: Metadata of each SluiceMachine.
                  spec:
                    properties:
                      hostSelector:
                        properties:
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must all be present with these values.
                            type: object
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              properties:
                                key:
                                  description: The label to test.
                                  type: string
                                operator:
                                  description: How to test it.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for In and NotIn.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                        type: object
                        description: Which Hosts of the namespace may be claimed. Empty means any.
                      hostRequirements:
                        properties:
                          minCores:
                            minimum: 1
                            type: integer
                            description: The fewest physical cores.
                          minMemoryMiB:
                            minimum: 1
                            type: integer
                            description: The least memory.
                          minGPUs:
                            minimum: 1
                            type: integer
                            description: The fewest GPUs.
                          minGFLOPS:
                            minimum: 0
                            type: number
                            description: The least speed of the processors, in double precision.
                          minTrust:
                            maximum: 100
                            minimum: 0
                            type: integer
                            description: The lowest trust score.
                          maxCost:
                            enum:
                            - very-low
                            - low
                            - medium
                            - high
                            - very-high
                            type: string
                            description: The dearest cost tier.
                          labels:
                            items:
                              maxLength: 63
                              type: string
                            maxItems: 32
                            type: array
                            description: Words that the profile's labels must have, such as rdma or avx512.
                        type: object
                        description: What their profiles must show. Of the Hosts that fit, the cheapest
                          is claimed.
                      bootstrapTimeoutSeconds:
                        default: 1800
                        description: How long the bootstrap data may run before it is stopped and counted
                          as failed.
                        maximum: 86400
                        minimum: 1
                        type: integer
                      bootstrapRoles:
                        items:
                          maxLength: 63
                          pattern: ^[a-z][-a-z0-9_]*$
                          type: string
                        maxItems: 32
                        type: array
                        description: Ansible roles in the manager's --roles-dir, to run on the Host before
                          the bootstrap data.
                      cleaningRoles:
                        items:
                          maxLength: 63
                          pattern: ^[a-z][-a-z0-9_]*$
                          type: string
                        maxItems: 32
                        type: array
                        description: Ansible roles in that folder, to run once the Host is cleaned. If
                          one fails, the Host is quarantined.
                    type: object
                    description: Spec of each SluiceMachine.
                type: object
                description: What each SluiceMachine starts as.
            required:
            - template
            type: object
            description: The pattern.
          status:
            properties:
              capacity:
                additionalProperties:
                  type: string
                type: object
                description: What every Host that fits has at least. The cluster autoscaler scales from
                  zero by it.
              nodeInfo:
                properties:
                  architecture:
                    type: string
                    description: The processor architecture, if the Hosts agree.
                  operatingSystem:
                    default: linux
                    description: The operating system.
                    type: string
                type: object
                description: What a Node on one of them would be.
            type: object
            description: What its machines would have.
        required:
        - spec
        type: object
