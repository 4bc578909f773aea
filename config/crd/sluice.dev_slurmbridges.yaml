# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: slurmbridges.sluice.dev
  labels: {}
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: SlurmBridge
    listKind: SlurmBridgeList
    plural: slurmbridges
    singular: slurmbridge
    categories:
    - sluice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Slurm
      type: string
      jsonPath: .status.slurmVersion
      priority: 0
    - name: Backend
      type: string
      jsonPath: .status.backend
      priority: 0
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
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
        description: How to reach one Slurm cluster, and who may run pods on it.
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
              slurmVersion:
                type: string
                description: The Slurm release that the bridge found.
              backend:
                type: string
                description: 'The back end in use: Commands, Pyslurm or Rest.'
              backendDetail:
                type: string
                description: Its version, or why pyslurm was passed over.
              nodes:
                type: integer
                description: How many compute nodes Slurm shows.
              findings:
                items:
                  type: string
                type: array
                description: What the bridge has found out about the site's rules, and what it does about
                  each.
            type: object
            description: What Sluice last saw.
          spec:
            properties:
              endpoints:
                items:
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
                  required: &id002
                  - host
                  - port
                  type: object
                maxItems: 4
                minItems: 1
                type: array
                description: Where a bridge that Sluice installed may answer. The first that does is used.
              tlsSecretRef:
                properties:
                  name:
                    description: Name of a Secret in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required: &id001
                - name
                type: object
                description: 'With endpoints: a Secret with ca.crt, tls.crt and tls.key, for mutual TLS.'
              ssh:
                properties:
                  hops:
                    items:
                      properties:
                        address:
                          description: Host name or IP address, as the hop before it knows it.
                          maxLength: 253
                          pattern: ^[A-Za-z0-9:][-A-Za-z0-9.:]*$
                          type: string
                        port:
                          default: 22
                          description: The SSH port.
                          maximum: 65535
                          minimum: 1
                          type: integer
                        user:
                          description: The account to log in as.
                          maxLength: 64
                          pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                          type: string
                        hostKey:
                          maxLength: 4096
                          pattern: ^[-a-z0-9]+ ([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$
                          type: string
                          description: 'The pinned public key: its type, a space, and its base64.'
                        otherHostKeys:
                          items:
                            maxLength: 4096
                            pattern: ^[-a-z0-9]+ ([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$
                            type: string
                          maxItems: 256
                          type: array
                          description: More that will do, where several machines share the address.
                        hostAuthorities:
                          items:
                            maxLength: 4096
                            pattern: ^[-a-z0-9]+ ([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$
                            type: string
                          maxItems: 16
                          type: array
                          description: Public keys whose host certificates will do.
                        keyEntry:
                          default: ssh-privatekey
                          description: The Secret's entry with the private key. The same name and -cert.pub
                            has its certificate.
                          type: string
                      required:
                      - address
                      - user
                      type: object
                    maxItems: 5
                    minItems: 1
                    type: array
                    description: Any jump hosts, and last the login node.
                  keySecretRef:
                    properties:
                      name:
                        description: Name of a Secret in the same namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required: *id001
                    type: object
                    description: 'With hops: a Secret with the private keys, and any certificates.'
                  person:
                    properties:
                      name:
                        description: Who attached last, as Kubernetes knows them.
                        maxLength: 256
                        type: string
                      login:
                        description: USER@HOST of the login node.
                        maxLength: 320
                        type: string
                      command:
                        description: What they run to log in again.
                        maxLength: 1024
                        type: string
                    required:
                    - name
                    - login
                    - command
                    type: object
                    description: 'In place of those two: who logs in, and carries the session by `sluice
                      attach`.'
                  identity:
                    maxLength: 256
                    type: string
                    description: Which account, Slurm cluster and home folder have the records. No other
                      can attach.
                  modules:
                    items:
                      maxLength: 128
                      pattern: ^[A-Za-z0-9_][-A-Za-z0-9_./+@]*$
                      type: string
                    maxItems: 16
                    type: array
                    description: What to give `module load` on the login node, so that it has Python and
                      Slurm.
                  python:
                    default: python3
                    description: Python 3.9 or later, on the login node and the compute nodes.
                    maxLength: 256
                    pattern: ^[A-Za-z0-9_/][-A-Za-z0-9_./+]*$
                    type: string
                  requestsPerMinute:
                    minimum: 6
                    type: integer
                    description: The most that the bridge may ask of slurmctld. By default, there is no
                      limit.
                  squeueSeconds:
                    maximum: 300
                    minimum: 3
                    type: integer
                    description: The least time between two lists of jobs. By default, 60.
                  cluster:
                    maxLength: 64
                    pattern: ^\w[-\w.]*$
                    type: string
                    description: Which of the site's clusters to use, as for `sbatch -M`. By default,
                      the login node's.
                  backend:
                    properties:
                      name:
                        default: Auto
                        description: Auto is pyslurm where it matches Slurm and evades no rule of the
                          site, or else Commands.
                        enum:
                        - Auto
                        - Commands
                        - Pyslurm
                        - Rest
                        type: string
                      url:
                        maxLength: 512
                        pattern: ^(https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?|(https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?|unix:)(/[-A-Za-z0-9_.]+)+/?)$
                        type: string
                        description: 'slurmrestd, as the login node reaches it: https://HOST:PORT, http://...
                          or unix:/PATH.'
                      tokenFile:
                        maxLength: 1024
                        pattern: ^~?(/[-A-Za-z0-9_.+@]+)+$
                        type: string
                        description: A file on the login node with the account's JWT. By default, `scontrol
                          token` gives one.
                    type: object
                    x-kubernetes-validations:
                    - message: give a url for Rest, and for no other back end
                      rule: (self.name == 'Rest') == has(self.url)
                    - message: only Rest takes a tokenFile
                      rule: self.name == 'Rest' || !has(self.tokenFile)
                    description: How the bridge talks to Slurm. By default, Auto.
                type: object
                x-kubernetes-validations:
                - message: give either person, or both hops and keySecretRef
                  rule: has(self.person) != has(self.hops) && has(self.hops) == has(self.keySecretRef)
                description: 'In place of those two: a login on which to run the bridge. `sluice attach`
                  writes this.'
              onlyWhenSelected:
                type: boolean
                description: Take only pods that select this cluster, while another can take the rest.
              pods:
                properties:
                  accounts:
                    additionalProperties:
                      maxLength: 64
                      pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                      type: string
                    description: The Unix account that each namespace's pods run as; "*" stands for every
                      other namespace. Pods of an unmapped namespace are refused, and so is root.
                    maxProperties: 10000
                    type: object
                  people:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    maxProperties: 10000
                    type: object
                    description: By namespace, the accounts that a pod may name in the annotation sluice.dev/account,
                      or patterns such as "phys*". Whoever makes the pod must also have the right to use
                      that one.
                  spoolDir:
                    maxLength: 1024
                    pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                    type: string
                    description: A folder that all nodes share, for pods' logs and images. By default,
                      `.sluice` in each account's home, which must then be shared.
                  volumeDir:
                    maxLength: 1024
                    pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                    type: string
                    description: A folder that all nodes share, and that nothing purges, for the volumes
                      that claims ask for. Without a spoolDir, the default is `.sluice` in each account's
                      home.
                  scratchDir:
                    maxLength: 1024
                    pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                    type: string
                    description: A folder on each node's own disk, which every account can write, for
                      emptyDir volumes and containers' changes. By default, the job's $TMPDIR, or /tmp.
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
                            description: A folder that all nodes share, and that every account can read.
                            maxLength: 1024
                            pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                            type: string
                          account:
                            description: The ordinary account that owns the folder, and pulls for all.
                              No pod may run as it.
                            maxLength: 64
                            pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                            type: string
                        required:
                        - path
                        - account
                        type: object
                        description: One cache for the images that need no login. By default, each account
                          has only its own.
                      bridgePullMiB:
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                        description: How much the bridge downloads on its own host, before it leaves a
                          pull to a small job. By default, 64. With 0 it never calls a registry.
                      jobOptions:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                        description: 'sbatch options for the jobs that pull, such as `partition: transfer`.'
                      mirrors:
                        additionalProperties:
                          items:
                            maxLength: 512
                            pattern: ^https?://[-A-Za-z0-9.:\[\]]+(/[-A-Za-z0-9._/]*)?$
                            type: string
                          type: array
                        maxProperties: 100
                        type: object
                        description: By a registry's host name, such as docker.io, the URLs to try before
                          it.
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
                        description: Certificates in PEM, which are trusted for registries besides the
                          hosts' own.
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
                        description: What to give `module load` on the compute node, so that it has the
                          runtime.
                    type: object
                    description: What starts containers on the compute nodes.
                  hostLibraries:
                    items:
                      maxLength: 1024
                      pattern: ^(/[-A-Za-z0-9_.+@]+)+$
                      type: string
                    maxItems: 64
                    type: array
                    description: Libraries of the nodes, or folders of them, that containers load in place
                      of their own.
                  sharedPaths:
                    description: Where hostPath volumes and PersistentVolumes may lead. By default, nowhere.
                    items:
                      properties:
                        path:
                          description: A folder that all nodes share. Pods may mount it, and what is below
                            it.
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
                          description: The SERVER:/EXPORT that is mounted here, so that NFS volumes can
                            be found.
                      required:
                      - path
                      type: object
                    maxItems: 1000
                    type: array
                  uncontainedNamespaces:
                    description: The namespaces whose pods may run with no container, or "*". Such a pod
                      can do all that its account can.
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
                    required: *id002
                    type: object
                    description: Where compute nodes reach the API server. By default, pods use its Service.
                  network:
                    enum:
                    - Pod
                    - Node
                    type: string
                    description: Whether a pod has an address of its own, as by default, or its compute
                      node's.
                  sbatch:
                    additionalProperties:
                      properties:
                        defaults:
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                          type: object
                          description: 'sbatch options for pods that do not set them, such as `account:
                            physics`.'
                        allow:
                          items:
                            type: string
                          maxItems: 1000
                          type: array
                          description: 'What annotations may set: an option''s name, NAME=VALUE for one
                            value of it, "standard" for those that shape only the pod''s own job, or "*".
                            By default, "standard".'
                        priorityClasses:
                          additionalProperties:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                          type: object
                          description: The options that each PriorityClass stands for, such as a `qos`.
                        flavors:
                          additionalProperties:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                          type: object
                          description: Sets of options that a pod can pick with interLink's `flavor` annotation.
                        requestTmp:
                          type: boolean
                          description: Turn ephemeral-storage into `--tmp`. Slurm refuses that unless
                            nodes declare TmpDisk.
                      type: object
                    maxProperties: 10000
                    type: object
                    description: Default and allowed sbatch options, by namespace. A namespace's entry
                      adds to that of "*", but its `allow` replaces the other.
                  gpuVendors:
                    additionalProperties:
                      enum:
                      - nvidia
                      - amd
                      type: string
                    type: object
                    description: The vendor of each of Slurm's GPU types, or of "*". By default, AMD for
                      names such as mi250, and otherwise NVIDIA.
                  wholeNodeGPUs:
                    items:
                      type: string
                    maxItems: 1000
                    type: array
                    description: The partitions whose nodes have GPUs that Slurm does not know of. There,
                      a pod that asks for GPUs gets a whole node, and its job has no `--gres`.
                type: object
                description: Who may run pods, and as whom.
              mirror:
                properties:
                  namespace:
                    description: Where the pods appear. Whoever can read pods there sees every job's name
                      and owner.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - namespace
                type: object
                description: Show the jobs that were not submitted as pods, as read-only pods.
              machines:
                description: The Cluster API Machines behind this cluster. A SlurmControlPlane writes
                  this.
                items:
                  properties:
                    name:
                      description: The machine's host name, which is its name in Slurm.
                      type: string
                    providerID:
                      description: The providerID that its virtual Node carries.
                      type: string
                    role:
                      enum:
                      - Compute
                      - Controller
                      - Login
                      type: string
                      description: What the machine does.
                  required:
                  - name
                  - providerID
                  - role
                  type: object
                type: array
            type: object
            x-kubernetes-validations:
            - message: give either ssh, or both endpoints and tlsSecretRef
              rule: has(self.ssh) != has(self.endpoints) && has(self.endpoints) == has(self.tlsSecretRef)
            description: The connection and the policy.
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: use a name of at most 50 characters
          rule: size(self.metadata.name) <= 50
