# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sluiceclustertemplates.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SluiceClusterTemplate
    listKind: SluiceClusterTemplateList
    plural: sluiceclustertemplates
    singular: sluiceclustertemplate
    categories:
    - sluice
    - cluster-api
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: The pattern for the SluiceClusters of a ClusterClass.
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
                    description: Metadata of each SluiceCluster.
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
                        description: Where the control plane answers. A SlurmControlPlane supplies its
                          own.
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
                    description: Spec of each SluiceCluster.
                type: object
                description: What each SluiceCluster starts as.
            required:
            - template
            type: object
            description: The pattern.
        required:
        - spec
        type: object
