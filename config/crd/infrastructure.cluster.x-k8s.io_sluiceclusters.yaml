# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sluiceclusters.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SluiceCluster
    listKind: SluiceClusterList
    plural: sluiceclusters
    singular: sluicecluster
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
        description: The infrastructure of a Cluster that is built from the Hosts of its namespace.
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
              failureDomains:
                items:
                  properties:
                    name:
                      description: The site.
                      maxLength: 256
                      minLength: 1
                      type: string
                    controlPlane:
                      default: false
                      description: Whether spec.controlPlaneSites names it.
                      type: boolean
                    attributes:
                      additionalProperties:
                        type: string
                      type: object
                      description: Its `driver`, if it has one.
                  required:
                  - name
                  type: object
                maxItems: 100
                minItems: 1
                type: array
                description: The Sites of the namespace.
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
            description: What Sluice last saw.
          spec:
            properties:
              controlPlaneEndpoint:
                properties:
                  host:
                    description: Host name or IP address.
                    maxLength: 512
                    minLength: 1
                    type: string
                  port:
                    description: TCP port.
                    maximum: 65535
                    minimum: 1
                    type: integer
                required:
                - host
                - port
                type: object
                description: Where the control plane answers. A SlurmControlPlane supplies its own.
              controlPlaneSites:
                items:
                  maxLength: 63
                  minLength: 1
                  type: string
                maxItems: 16
                type: array
                description: The sites over which a provider such as kubeadm's spreads new control-plane
                  Machines. Without any, and for a SlurmControlPlane, only the template's hostSelector
                  decides.
            type: object
            description: What the Cluster needs.
        type: object
