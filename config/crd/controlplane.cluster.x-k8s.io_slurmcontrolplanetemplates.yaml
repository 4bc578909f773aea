# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slurmcontrolplanetemplates.controlplane.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: controlplane.cluster.x-k8s.io
  scope: Namespaced
  names:
    kind: SlurmControlPlaneTemplate
    listKind: SlurmControlPlaneTemplateList
    plural: slurmcontrolplanetemplates
    singular: slurmcontrolplanetemplate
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
        description: The pattern for the SlurmControlPlanes of a ClusterClass.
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
                    description: Metadata of each SlurmControlPlane.
                  spec:
                    properties:
                      stateDir:
                        maxLength: 1024
                        pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                        type: string
                        description: A folder on a shared file system, where root may write, for the queue.
                          Without it the queue is on the controller's own disk, and the controller cannot
                          be replaced.
                      accounting:
                        properties:
                          externalDatabase:
                            properties:
                              host:
                                description: The MariaDB or MySQL server.
                                maxLength: 253
                                pattern: ^[A-Za-z0-9:][-A-Za-z0-9.:]*$
                                type: string
                              port:
                                default: 3306
                                description: Its port.
                                maximum: 65535
                                minimum: 1
                                type: integer
                              name:
                                default: slurm_acct_db
                                description: The database. It must exist, and the user needs every privilege
                                  on it.
                                maxLength: 64
                                pattern: ^\w+$
                                type: string
                              credentialsSecretRef:
                                properties:
                                  name:
                                    description: Name of a Secret in the same namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                required:
                                - name
                                type: object
                                description: A Secret with `username` and `password`.
                            required:
                            - host
                            - credentialsSecretRef
                            type: object
                            description: By default, the controller runs a MariaDB of its own, beside
                              Slurm's state.
                        type: object
                        description: Runs slurmdbd. Use `{}` for the defaults.
                      prolog:
                        maxLength: 65536
                        minLength: 1
                        type: string
                        description: A script that root runs on each node before a job. If it fails, Slurm
                          drains the node.
                      epilog:
                        maxLength: 65536
                        minLength: 1
                        type: string
                        description: A script that root runs on each node after a job. If it fails, Slurm
                          drains the node.
                      controller:
                        properties:
                          installPackages:
                            default: IfMissing
                            description: Whether to install Slurm from the host's own repositories when
                              it is not there.
                            enum:
                            - IfMissing
                            - Never
                            type: string
                          slurmPrefix:
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                            description: The folder that holds Slurm's `bin` and `sbin`. By default, the
                              usual places are searched.
                          slurmConfigDir:
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                            description: Where that Slurm looks for slurm.conf. By default, this is read
                              from its programs.
                          python:
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                            description: The Python, 3.9 or later, for the bridge and for pods' jobs.
                              By default python3, or if that is too old, the newest python3.x.
                          firewall:
                            default: Auto
                            description: Auto opens firewalld to the cluster, and refuses another firewall
                              that would keep it out.
                            enum:
                            - Auto
                            - Ignore
                            type: string
                          clusterNetworks:
                            description: The networks of the cluster's machines, for the firewall. By
                              default, this machine's own.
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
                            description: Shell commands to run as root before Slurm is set up. The first
                              failure stops the rest.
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
                        type: object
                        description: Files and commands for the controller Machines.
                      partitions:
                        description: The partitions. By default, one named `batch` holds every node.
                        items:
                          properties:
                            name:
                              description: Name of the partition.
                              maxLength: 63
                              pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                              type: string
                            default:
                              type: boolean
                              default: false
                              description: Whether jobs and pods that name no partition go here. If none
                                says so, the first is.
                            feature:
                              maxLength: 63
                              pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                              type: string
                              description: Take only the nodes with this feature. By default, take all.
                            settings:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              description: Further partition settings of slurm.conf, such as MaxTime.
                              maxProperties: 256
                              type: object
                          required:
                          - name
                          type: object
                        maxItems: 128
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      settings:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: Further settings of slurm.conf. They apply in place; those that Slurm
                          rejects are rolled back and reported in the Configured condition.
                        maxProperties: 256
                        type: object
                      mounts:
                        description: Shared file systems, which each machine mounts when it is bootstrapped.
                        items:
                          properties:
                            path:
                              description: Where the file system appears on every machine.
                              maxLength: 1024
                              pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                              type: string
                            source:
                              description: What to mount, such as `nfs.example.org:/export/home`.
                              maxLength: 1024
                              pattern: ^[-A-Za-z0-9_.:/@,=+\[\]]+$
                              type: string
                            type:
                              default: nfs
                              description: File system type.
                              maxLength: 32
                              pattern: ^[a-z0-9_.]+$
                              type: string
                            options:
                              default: defaults
                              description: Mount options.
                              maxLength: 1024
                              pattern: ^[-A-Za-z0-9_.:/@,=+]+$
                              type: string
                          required:
                          - path
                          - source
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - path
                        x-kubernetes-list-type: map
                      pods:
                        properties:
                          accounts:
                            additionalProperties:
                              maxLength: 64
                              pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                              type: string
                            description: The Unix account that each namespace's pods run as; "*" stands
                              for every other namespace. Pods of an unmapped namespace are refused, and
                              so is root.
                            maxProperties: 10000
                            type: object
                          people:
                            additionalProperties:
                              items:
                                type: string
                              type: array
                            maxProperties: 10000
                            type: object
                            description: By namespace, the accounts that a pod may name in the annotation
                              sluice.dev/account, or patterns such as "phys*". Whoever makes the pod must
                              also have the right to use that one.
                          spoolDir:
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                            description: A folder that all nodes share, for pods' logs and images. By
                              default, `.sluice` in each account's home, which must then be shared.
                          volumeDir:
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                            description: A folder that all nodes share, and that nothing purges, for the
                              volumes that claims ask for. Without a spoolDir, the default is `.sluice`
                              in each account's home.
                          scratchDir:
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                            description: A folder on each node's own disk, which every account can write,
                              for emptyDir volumes and containers' changes. By default, the job's $TMPDIR,
                              or /tmp.
                          images:
                            properties:
                              cacheGiB:
                                maximum: 1073741824
                                minimum: 0.001
                                type: number
                                description: How large each cache of images may grow. By default, 100.
                              shared:
                                properties:
                                  path:
                                    description: A folder that all nodes share, and that every account
                                      can read.
                                    maxLength: 1024
                                    pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                                    type: string
                                  account:
                                    description: The ordinary account that owns the folder, and pulls
                                      for all. No pod may run as it.
                                    maxLength: 64
                                    pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                                    type: string
                                required:
                                - path
                                - account
                                type: object
                                description: One cache for the images that need no login. By default,
                                  each account has only its own.
                              bridgePullMiB:
                                maximum: 1073741824
                                minimum: 0
                                type: integer
                                description: How much the bridge downloads on its own host, before it
                                  leaves a pull to a small job. By default, 64. With 0 it never calls
                                  a registry.
                              jobOptions:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                type: object
                                description: 'sbatch options for the jobs that pull, such as `partition:
                                  transfer`.'
                              mirrors:
                                additionalProperties:
                                  items:
                                    maxLength: 512
                                    pattern: ^https?://[-A-Za-z0-9.:\[\]]+(/[-A-Za-z0-9._/]*)?$
                                    type: string
                                  type: array
                                maxProperties: 100
                                type: object
                                description: By a registry's host name, such as docker.io, the URLs to
                                  try before it.
                              proxy:
                                maxLength: 512
                                pattern: ^https?://[-A-Za-z0-9.:\[\]]+(/[-A-Za-z0-9._/]*)?$
                                type: string
                                description: The HTTP proxy through which registries are reached.
                              noProxy:
                                items:
                                  type: string
                                maxItems: 100
                                type: array
                                description: The hosts and domains that are reached without it.
                              certificateAuthorities:
                                maxLength: 65536
                                type: string
                                description: Certificates in PEM, which are trusted for registries besides
                                  the hosts' own.
                            type: object
                            description: Where images are cached, and how they are pulled.
                          runtime:
                            properties:
                              name:
                                enum:
                                - Apptainer
                                - Singularity
                                - Enroot
                                type: string
                                description: By default, the first of these that the compute node has.
                              modules:
                                items:
                                  maxLength: 128
                                  pattern: ^[A-Za-z0-9_][-A-Za-z0-9_./+@]*$
                                  type: string
                                maxItems: 16
                                type: array
                                description: What to give `module load` on the compute node, so that it
                                  has the runtime.
                            type: object
                            description: What starts containers on the compute nodes.
                          hostLibraries:
                            items:
                              maxLength: 1024
                              pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                              type: string
                            maxItems: 64
                            type: array
                            description: Libraries of the nodes, or folders of them, that containers load
                              in place of their own.
                          sharedPaths:
                            description: Where hostPath volumes and PersistentVolumes may lead. By default,
                              nowhere.
                            items:
                              properties:
                                path:
                                  description: A folder that all nodes share. Pods may mount it, and what
                                    is below it.
                                  maxLength: 1024
                                  pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                                  type: string
                                readOnly:
                                  default: false
                                  description: Mount it read-only, whatever the pod asks.
                                  type: boolean
                                namespaces:
                                  items:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                  type: array
                                  description: The namespaces that may use it. By default, all.
                                nfs:
                                  maxLength: 1024
                                  pattern: ^[^/]+:/.*$
                                  type: string
                                  description: The SERVER:/EXPORT that is mounted here, so that NFS volumes
                                    can be found.
                              required:
                              - path
                              type: object
                            maxItems: 1000
                            type: array
                          uncontainedNamespaces:
                            description: The namespaces whose pods may run with no container, or "*".
                              Such a pod can do all that its account can.
                            items:
                              type: string
                            maxItems: 10000
                            type: array
                          logLimitMiB:
                            default: 50
                            description: How much of a container's log is kept. The oldest lines go first.
                            maximum: 1048576
                            minimum: 1
                            type: integer
                          apiServer:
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
                            description: Where compute nodes reach the API server. By default, pods use
                              its Service.
                          network:
                            enum:
                            - Pod
                            - Node
                            type: string
                            description: Whether a pod has an address of its own, as by default, or its
                              compute node's.
                          sbatch:
                            additionalProperties:
                              properties:
                                defaults:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  type: object
                                  description: 'sbatch options for pods that do not set them, such as
                                    `account: physics`.'
                                allow:
                                  items:
                                    type: string
                                  maxItems: 1000
                                  type: array
                                  description: 'What annotations may set: an option''s name, NAME=VALUE
                                    for one value of it, "standard" for those that shape only the pod''s
                                    own job, or "*". By default, "standard".'
                                priorityClasses:
                                  additionalProperties:
                                    additionalProperties:
                                      x-kubernetes-int-or-string: true
                                    type: object
                                  type: object
                                  description: The options that each PriorityClass stands for, such as
                                    a `qos`.
                                flavors:
                                  additionalProperties:
                                    additionalProperties:
                                      x-kubernetes-int-or-string: true
                                    type: object
                                  type: object
                                  description: Sets of options that a pod can pick with interLink's `flavor`
                                    annotation.
                                requestTmp:
                                  type: boolean
                                  description: Turn ephemeral-storage into `--tmp`. Slurm refuses that
                                    unless nodes declare TmpDisk.
                              type: object
                            maxProperties: 10000
                            type: object
                            description: Default and allowed sbatch options, by namespace. A namespace's
                              entry adds to that of "*", but its `allow` replaces the other.
                          gpuVendors:
                            additionalProperties:
                              enum:
                              - nvidia
                              - amd
                              type: string
                            type: object
                            description: The vendor of each of Slurm's GPU types, or of "*". By default,
                              AMD for names such as mi250, and otherwise NVIDIA.
                          wholeNodeGPUs:
                            items:
                              type: string
                            maxItems: 1000
                            type: array
                            description: The partitions whose nodes have GPUs that Slurm does not know
                              of. There, a pod that asks for GPUs gets a whole node, and its job has no
                              `--gres`.
                        type: object
                        description: Who may run pods on this cluster, and as whom.
                    type: object
                    description: Spec of each SlurmControlPlane, without what the Cluster's topology gives.
                type: object
                description: What each SlurmControlPlane starts as.
            required:
            - template
            type: object
            description: The pattern.
        required:
        - spec
        type: object
