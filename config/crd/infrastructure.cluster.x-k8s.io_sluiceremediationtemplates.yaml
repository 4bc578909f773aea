# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sluiceremediationtemplates.infrastructure.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io/move-hierarchy: ''
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SluiceRemediationTemplate
    listKind: SluiceRemediationTemplateList
    plural: sluiceremediationtemplates
    singular: sluiceremediationtemplate
    categories:
    - sluice
    - cluster-api
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Reboots
      type: integer
      jsonPath: .spec.template.spec.reboots
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: What a MachineHealthCheck's spec.remediation.templateRef names.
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
                    description: Spec of each SluiceRemediation.
                type: object
                description: What each SluiceRemediation starts as.
            required:
            - template
            type: object
            description: The pattern.
        required:
        - spec
        type: object
