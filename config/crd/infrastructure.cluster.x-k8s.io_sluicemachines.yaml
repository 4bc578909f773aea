# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sluicemachines.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SluiceMachine
    listKind: SluiceMachineList
    plural: sluicemachines
    singular: sluicemachine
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
    - name: Host
      type: string
      jsonPath: .spec.host.name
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
    - name: ProviderID
      type: string
      jsonPath: .spec.providerID
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: Claims a Host, applies a Machine's cloud-config to it once, and has it cleaned afterwards.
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
              initialization:
                properties:
                  provisioned:
                    type: boolean
                    description: True once the first provisioning has finished. It never goes back.
                type: object
                description: Progress as Cluster API reads it.
              addresses:
                items:
                  properties:
                    type:
                      description: What kind of address this is.
                      enum:
                      - Hostname
                      - InternalIP
                      - ExternalIP
                      - InternalDNS
                      - ExternalDNS
                      type: string
                    address:
                      description: The name or IP address.
                      type: string
                  required:
                  - type
                  - address
                  type: object
                type: array
                description: The Host's name and addresses.
              failureDomain:
                type: string
                description: The Host's site.
            type: object
            description: What Sluice last saw.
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
                description: What their profiles must show. Of the Hosts that fit, the cheapest is claimed.
              bootstrapTimeoutSeconds:
                default: 1800
                description: How long the bootstrap data may run before it is stopped and counted as failed.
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
                description: Ansible roles in the manager's --roles-dir, to run on the Host before the
                  bootstrap data.
              cleaningRoles:
                items:
                  maxLength: 63
                  pattern: ^[a-z][-a-z0-9_]*$
                  type: string
                maxItems: 32
                type: array
                description: Ansible roles in that folder, to run once the Host is cleaned. If one fails,
                  the Host is quarantined.
              host:
                properties:
                  name:
                    description: Name of the Host.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  claimID:
                    description: The claim that this machine has, or is about to take, on the Host.
                    type: string
                required:
                - name
                - claimID
                type: object
                description: The Host that was chosen. Sluice writes this.
              providerID:
                maxLength: 512
                minLength: 1
                type: string
                description: Ties the machine to its Node, and is new for each claim. Sluice writes this.
            type: object
            description: Which Host to take, and which was taken.
        type: object
