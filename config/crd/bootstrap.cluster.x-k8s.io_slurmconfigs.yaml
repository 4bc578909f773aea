# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slurmconfigs.bootstrap.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: bootstrap.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SlurmConfig
    listKind: SlurmConfigList
    plural: slurmconfigs
    singular: slurmconfig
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
    - name: Role
      type: string
      jsonPath: .spec.role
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
        description: Produces the cloud-config that makes a machine part of a Slurm cluster.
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
                  dataSecretCreated:
                    type: boolean
                    description: True once the bootstrap data exists.
                type: object
                description: Progress as Cluster API reads it.
              dataSecretName:
                type: string
                description: The Secret that holds the cloud-config.
            type: object
            description: What Sluice last saw.
          spec:
            properties:
              installPackages:
                default: IfMissing
                description: Whether to install Slurm from the host's own repositories when it is not
                  there.
                enum:
                - IfMissing
                - Never
                type: string
              slurmPrefix:
                maxLength: 1024
                pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                type: string
                description: The folder that holds Slurm's `bin` and `sbin`. By default, the usual places
                  are searched.
              slurmConfigDir:
                maxLength: 1024
                pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                type: string
                description: Where that Slurm looks for slurm.conf. By default, this is read from its
                  programs.
              python:
                maxLength: 1024
                pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                type: string
                description: The Python, 3.9 or later, for the bridge and for pods' jobs. By default python3,
                  or if that is too old, the newest python3.x.
              firewall:
                default: Auto
                description: Auto opens firewalld to the cluster, and refuses another firewall that would
                  keep it out.
                enum:
                - Auto
                - Ignore
                type: string
              clusterNetworks:
                description: The networks of the cluster's machines, for the firewall. By default, this
                  machine's own.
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
                description: Shell commands to run as root before Slurm is set up. The first failure stops
                  the rest.
                items:
                  maxLength: 16384
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
              postCommands:
                description: Shell commands to run as root afterwards. The first failure stops the rest.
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
                description: What the machine does. A SlurmControlPlane makes the Controller configs itself.
              features:
                description: The node's Slurm features, which partitions and `--constraint` select by.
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
                description: Memory that the node offers. By default, all but a reserve for the system.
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
                description: The node's GPUs, which it offers as generic resources. By default, those
                  that it finds.
              confinement:
                default: Auto
                description: 'Whether cgroups hold jobs to their cores, memory and GPUs. Auto: where the
                  host can.'
                enum:
                - Auto
                - Always
                - Never
                type: string
              apptainer:
                default: Auto
                description: Auto refuses a compute node that cannot run containers, if the cluster has
                  accounts for pods.
                enum:
                - Auto
                - Optional
                type: string
            type: object
            description: What the machine becomes.
        type: object
