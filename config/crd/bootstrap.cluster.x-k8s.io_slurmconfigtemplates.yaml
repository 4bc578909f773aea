# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slurmconfigtemplates.bootstrap.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: bootstrap.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SlurmConfigTemplate
    listKind: SlurmConfigTemplateList
    plural: slurmconfigtemplates
    singular: slurmconfigtemplate
    categories:
    - sluice
    - cluster-api
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Role
      type: string
      jsonPath: .spec.template.spec.role
      priority: 0
    - name: Features
      type: string
      jsonPath: .spec.template.spec.features
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: The pattern for the SlurmConfigs of a MachineDeployment.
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
                    description: Metadata of each SlurmConfig.
                  spec:
                    properties:
                      installPackages:
                        default: IfMissing
                        description: Whether to install Slurm from the host's own repositories when it
                          is not there.
                        enum:
                        - IfMissing
                        - Never
                        type: string
                      slurmPrefix:
                        maxLength: 1024
                        pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                        type: string
                        description: The folder that holds Slurm's `bin` and `sbin`. By default, the usual
                          places are searched.
                      slurmConfigDir:
                        maxLength: 1024
                        pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                        type: string
                        description: Where that Slurm looks for slurm.conf. By default, this is read from
                          its programs.
                      python:
                        maxLength: 1024
                        pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                        type: string
                        description: The Python, 3.9 or later, for the bridge and for pods' jobs. By default
                          python3, or if that is too old, the newest python3.x.
                      firewall:
                        default: Auto
                        description: Auto opens firewalld to the cluster, and refuses another firewall
                          that would keep it out.
                        enum:
                        - Auto
                        - Ignore
                        type: string
                      clusterNetworks:
                        description: The networks of the cluster's machines, for the firewall. By default,
                          this machine's own.
                        items:
                          format: cidr
                          maxLength: 43
                          type: string
                        maxItems: 32
                        type: array
                      files:
                        description: Files to write first.
                        items:
                          properties:
                            path:
                              description: Where to write the file.
                              maxLength: 1024
                              pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                              type: string
                            content:
                              description: Its text, written as it stands.
                              maxLength: 131072
                              type: string
                            permissions:
                              default: '0644'
                              description: Its mode, in octal.
                              pattern: ^0?[0-7]{3}$
                              type: string
                          required:
                          - path
                          - content
                          type: object
                        maxItems: 64
                        type: array
                      preCommands:
                        description: Shell commands to run as root before Slurm is set up. The first failure
                          stops the rest.
                        items:
                          maxLength: 16384
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                      postCommands:
                        description: Shell commands to run as root afterwards. The first failure stops
                          the rest.
                        items:
                          maxLength: 16384
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                      role:
                        enum:
                        - Compute
                        - Controller
                        - Login
                        type: string
                        default: Compute
                        description: What the machine does. A SlurmControlPlane makes the Controller configs
                          itself.
                      features:
                        description: The node's Slurm features, which partitions and `--constraint` select
                          by.
                        items:
                          maxLength: 63
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                          type: string
                        maxItems: 64
                        type: array
                      cpus:
                        maximum: 65533
                        minimum: 1
                        type: integer
                        description: CPUs that the node offers. By default, all that slurmd finds.
                      memoryMiB:
                        minimum: 1
                        type: integer
                        description: Memory that the node offers. By default, all but a reserve for the
                          system.
                      gpus:
                        properties:
                          count:
                            description: How many GPUs the node offers.
                            maximum: 64
                            minimum: 0
                            type: integer
                          type:
                            maxLength: 63
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                            type: string
                            description: Their type, for `--gres=gpu:TYPE:N`.
                          devicePrefix:
                            default: /dev/nvidia
                            description: The device files are this, followed by a number.
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                          firstDevice:
                            default: 0
                            description: The number of the first, such as 128 with /dev/dri/renderD.
                            minimum: 0
                            type: integer
                        required:
                        - count
                        type: object
                        description: The node's GPUs, which it offers as generic resources. By default,
                          those that it finds.
                      confinement:
                        default: Auto
                        description: 'Whether cgroups hold jobs to their cores, memory and GPUs. Auto:
                          where the host can.'
                        enum:
                        - Auto
                        - Always
                        - Never
                        type: string
                      apptainer:
                        default: Auto
                        description: Auto refuses a compute node that cannot run containers, if the cluster
                          has accounts for pods.
                        enum:
                        - Auto
                        - Optional
                        type: string
                    type: object
                    description: Spec of each SlurmConfig.
                type: object
                description: What each SlurmConfig starts as.
            required:
            - template
            type: object
            description: The pattern.
        required:
        - spec
        type: object
