# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.sluice.dev
  labels:
    clusterctl.cluster.x-k8s.io/move-hierarchy: ''
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: Site
    listKind: SiteList
    plural: sites
    singular: site
    categories:
    - sluice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Instances
      type: integer
      jsonPath: .status.used.instances
      priority: 0
    - name: Quota
      type: integer
      jsonPath: .spec.quota.instances
      priority: 0
    - name: Price
      type: number
      jsonPath: .spec.hourlyPrice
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
        description: A machine room or a cloud. Hosts name it in spec.site, and Machines as a failure
          domain.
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
              used:
                properties:
                  instances:
                    default: 0
                    description: Machines.
                    type: integer
                  cpus:
                    default: 0
                    description: Logical processors.
                    type: integer
                  memoryMiB:
                    default: 0
                    description: Memory.
                    type: integer
                  gpus:
                    default: 0
                    description: GPUs.
                    type: integer
                type: object
                description: What its Hosts have together.
              restingUntil:
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
                description: After a failure, no Balancer or lease asks for a machine here until then.
              failure:
                properties:
                  reason:
                    description: The cause, as one word for programs.
                    maxLength: 100
                    type: string
                  message:
                    description: The cause and the remedy, for people.
                    maxLength: 2000
                    type: string
                  count:
                    description: The failures in a row. Each doubles the rest.
                    type: integer
                  generation:
                    description: The Site's generation at the time. A change of the spec ends the rest.
                    type: integer
                required:
                - reason
                - message
                - count
                - generation
                type: object
                description: Why the last machine could not be made.
            type: object
            description: What Sluice last saw.
          spec:
            properties:
              quota:
                properties:
                  instances:
                    maximum: 1099511627776
                    minimum: 0
                    type: integer
                    description: Machines. What is left out has no limit.
                  cpus:
                    maximum: 1099511627776
                    minimum: 0
                    type: integer
                    description: Logical processors.
                  memoryMiB:
                    maximum: 1099511627776
                    minimum: 0
                    type: integer
                    description: Memory.
                  gpus:
                    maximum: 1099511627776
                    minimum: 0
                    type: integer
                    description: GPUs.
                type: object
                description: The most that Sluice makes here.
              hourlyPrice:
                maximum: 1000000.0
                minimum: 0
                type: number
                description: What a machine costs here, in USD an hour.
              credentialsSecretRef:
                properties:
                  name:
                    description: Name of a Secret in the Site's namespace. Its entries depend on the driver.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                description: The driver's login.
              driver:
                properties:
                  libvirt:
                    properties:
                      hypervisors:
                        description: Where guests run.
                        items:
                          properties:
                            name:
                              description: What Hosts and rules call it.
                              maxLength: 30
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            uri:
                              description: qemu+tls://HOST[:PORT]/system or qemu+ssh://USER@HOST[:PORT]/system.
                              maxLength: 350
                              pattern: ^qemu\+(tls://|ssh://[a-z_][-a-z0-9_.]*@)([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/system$
                              type: string
                            cpus:
                              description: How many processors its guests may have together.
                              maximum: 65536
                              minimum: 1
                              type: integer
                            memoryMiB:
                              description: How much memory.
                              maximum: 67108864
                              minimum: 128
                              type: integer
                            host:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: The Host that it is, so that it is switched off when empty,
                                and on when needed.
                            migrationAddress:
                              maxLength: 253
                              pattern: ^[A-Za-z0-9:][-A-Za-z0-9.:]*$
                              type: string
                              description: Where the other hypervisors send it guests. By default, the
                                host in its URI.
                          required:
                          - name
                          - uri
                          - cpus
                          - memoryMiB
                          type: object
                        maxItems: 256
                        minItems: 1
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      pool:
                        default: default
                        description: 'The storage pool for images and disks: a folder, with the same path
                          on each hypervisor.'
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      bridge:
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                        description: The hypervisors' bridge that guests join. Its network must have DHCP.
                      network:
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                        description: A libvirt network in place of a bridge. With neither, the network
                          `default`.
                      subnet:
                        pattern: ^[0-9]{1,3}(\.[0-9]{1,3}){3}/[0-9]{1,2}$
                        type: string
                        description: Guests report their own addresses. With this, one outside it is not
                          believed.
                      allowEmulation:
                        default: false
                        description: Also make guests on a hypervisor without KVM, where they run many
                          times slower.
                        type: boolean
                      encryptMigration:
                        default: true
                        description: Send a guest's memory and disk by TLS, for which QEMU needs certificates.
                        type: boolean
                    required:
                    - hypervisors
                    type: object
                    x-kubernetes-validations:
                    - message: set bridge or network, not both
                      rule: '!(has(self.bridge) && has(self.network))'
                    description: QEMU guests on your own hypervisors.
                  ec2:
                    properties:
                      region:
                        description: Such as eu-west-1.
                        maxLength: 40
                        pattern: ^[a-z][-a-z0-9]*[a-z0-9]$
                        type: string
                      endpoint:
                        maxLength: 500
                        pattern: ^(https://[A-Za-z0-9][-A-Za-z0-9.]*|http://(127\.0\.0\.1|localhost))(:[0-9]{1,5})?(/[-A-Za-z0-9_.~/]*)?$
                        type: string
                        description: An https URL in place of the region's own.
                      certificateAuthority:
                        maxLength: 65536
                        pattern: '-----BEGIN CERTIFICATE-----'
                        type: string
                        description: PEM certificates to trust for the endpoint, in place of the public
                          authorities.
                      subnet:
                        pattern: ^subnet-[0-9a-f]{8,32}$
                        type: string
                        description: The subnet's ID, which also sets the zone. By default, one of the
                          default VPC.
                      securityGroups:
                        items:
                          pattern: ^sg-[0-9a-f]{8,32}$
                          type: string
                        maxItems: 16
                        type: array
                        description: Their IDs. They must let the manager's SSH in. By default, the VPC's
                          default group.
                      address:
                        default: Private
                        description: Which address the Host gets. With Private, the machine has no public
                          one. With Public, that changes with each resume.
                        enum:
                        - Private
                        - Public
                        type: string
                    required:
                    - region
                    type: object
                    description: Amazon EC2.
                  openstack:
                    properties:
                      authURL:
                        description: Keystone's https URL, as in OS_AUTH_URL.
                        maxLength: 500
                        pattern: ^(https://[A-Za-z0-9][-A-Za-z0-9.]*|http://(127\.0\.0\.1|localhost))(:[0-9]{1,5})?(/[-A-Za-z0-9_.~/]*)?$
                        type: string
                      certificateAuthority:
                        maxLength: 65536
                        pattern: '-----BEGIN CERTIFICATE-----'
                        type: string
                        description: PEM certificates to trust for all its services, in place of the public
                          authorities.
                      project:
                        maxLength: 255
                        minLength: 1
                        type: string
                        description: The project's name, for a password. An application credential has
                          its own project.
                      projectDomainID:
                        default: default
                        description: The ID of the project's domain, for a password.
                        maxLength: 255
                        minLength: 1
                        type: string
                      userDomain:
                        default: Default
                        description: The name of the user's domain, for a password.
                        maxLength: 255
                        minLength: 1
                        type: string
                      region:
                        maxLength: 255
                        minLength: 1
                        type: string
                        description: Needed where the cloud has several.
                      interface:
                        default: Public
                        description: Which of the catalog's endpoints the manager uses.
                        enum:
                        - Public
                        - Internal
                        type: string
                      availabilityZone:
                        maxLength: 255
                        minLength: 1
                        type: string
                        description: By default, Nova chooses.
                      network:
                        pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                        type: string
                        description: The network's ID. Needed where the project has several.
                      securityGroups:
                        items:
                          maxLength: 255
                          minLength: 1
                          type: string
                        maxItems: 16
                        type: array
                        description: Their names. They must let the manager's SSH in. By default, the
                          project's default group.
                      address:
                        default: IPv4
                        description: Which address the Host gets. Floating is for clouds that attach one
                          by themselves.
                        enum:
                        - IPv4
                        - IPv6
                        - Floating
                        type: string
                      suspendBy:
                        default: Suspend
                        description: How a machine sleeps. Only Suspend keeps its memory, and only Shelve
                          frees its hypervisor.
                        enum:
                        - Suspend
                        - Stop
                        - Shelve
                        type: string
                    required:
                    - authURL
                    type: object
                    description: An OpenStack cloud.
                type: object
                x-kubernetes-validations:
                - message: set exactly one of libvirt, ec2 and openstack
                  rule: '[has(self.libvirt), has(self.ec2), has(self.openstack)].filter(x, x).size() ==
                    1'
                description: What makes machines. Without it, the Site has only the Hosts that you add.
              machines:
                properties:
                  image:
                    description: 'An image with cloud-init and systemd: an AMI, a Glance image, or a libvirt
                      volume.'
                    maxLength: 200
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.+]*$
                    type: string
                  flavors:
                    description: The kinds of machine that may be made.
                    items:
                      properties:
                        name:
                          description: What Hosts and leases call it.
                          maxLength: 30
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        cpus:
                          description: Logical processors.
                          maximum: 4096
                          minimum: 1
                          type: integer
                        memoryMiB:
                          description: Memory.
                          maximum: 67108864
                          minimum: 128
                          type: integer
                        gpus:
                          default: 0
                          description: GPUs.
                          maximum: 64
                          minimum: 0
                          type: integer
                        diskGiB:
                          maximum: 65536
                          minimum: 1
                          type: integer
                          description: The size of the root disk. By default, the image's.
                        size:
                          maxLength: 200
                          type: string
                          description: A cloud's own name for it, such as m7i.large. By default, the flavor's
                            name.
                        image:
                          maxLength: 200
                          pattern: ^[A-Za-z0-9][-A-Za-z0-9_.+]*$
                          type: string
                          description: An image in place of the Site's.
                        hourlyPrice:
                          maximum: 1000000.0
                          minimum: 0
                          type: number
                          description: A price in place of the Site's.
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                          description: More labels for its Hosts.
                      required:
                      - name
                      - cpus
                      - memoryMiB
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  sshKeySecretRef:
                    properties:
                      name:
                        description: Name of a Secret in the Host's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        default: ssh-privatekey
                        description: The entry that holds the private key, which must have no passphrase.
                        type: string
                    required:
                    - name
                    type: object
                    description: The private key that the manager logs in with.
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                    description: Labels for the Hosts, which a group's hostSelector must match.
                  packages:
                    items:
                      maxLength: 100
                      pattern: ^[a-z0-9][-A-Za-z0-9_.+]*$
                      type: string
                    maxItems: 200
                    type: array
                    description: What cloud-init installs in the first boot.
                  goldenImage:
                    default: false
                    description: Take an image of the first configured machine, and start later ones from
                      it.
                    type: boolean
                  whenIdle:
                    default: Destroy
                    description: How a Balancer gives an idle machine back.
                    enum:
                    - Destroy
                    - Suspend
                    type: string
                  bootTimeoutSeconds:
                    default: 900
                    description: How long a machine may take until it answers, configured. It is then
                      destroyed.
                    maximum: 86400
                    minimum: 1
                    type: integer
                required:
                - image
                - flavors
                - sshKeySecretRef
                type: object
                description: What the driver makes.
              wireguard:
                properties:
                  port:
                    default: 51820
                    description: The UDP port that this Site's Hosts listen on.
                    maximum: 65535
                    minimum: 1
                    type: integer
                  mtu:
                    default: 1420
                    description: 'The largest packet in a tunnel: 80 bytes less than the way to the other
                      Sites carries.'
                    maximum: 8920
                    minimum: 1280
                    type: integer
                  installPackages:
                    default: IfMissing
                    description: Whether Sluice may install WireGuard's programs on this Site's Hosts.
                    enum:
                    - IfMissing
                    - Never
                    type: string
                type: object
                description: How its Hosts reach those of other Sites.
              trustedNetwork:
                type: boolean
                description: Traffic to its Hosts stays in your own networks, so their public addresses
                  need no tunnel.
              lending:
                properties:
                  namespaces:
                    description: Who may borrow, and how much.
                    items:
                      properties:
                        name:
                          description: A namespace whose HostLeases this Site serves.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        quota:
                          properties:
                            instances:
                              maximum: 1099511627776
                              minimum: 0
                              type: integer
                              description: Machines. What is left out has no limit.
                            cpus:
                              maximum: 1099511627776
                              minimum: 0
                              type: integer
                              description: Logical processors.
                            memoryMiB:
                              maximum: 1099511627776
                              minimum: 0
                              type: integer
                              description: Memory.
                            gpus:
                              maximum: 1099511627776
                              minimum: 0
                              type: integer
                              description: GPUs.
                          type: object
                          description: The most that its leases hold here together. Suspended VMs count.
                      required:
                      - name
                      - quota
                      type: object
                    maxItems: 1000
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  maxTermSeconds:
                    default: 604800
                    description: The longest that a lease keeps its machines, with all renewals.
                    maximum: 316224000
                    minimum: 0
                    type: integer
                  graceSeconds:
                    default: 86400
                    description: How long an expired VM is kept, suspended, before it is destroyed.
                    maximum: 316224000
                    minimum: 0
                    type: integer
                  warningSeconds:
                    default: 3600
                    description: How long before the end the borrower is warned.
                    maximum: 316224000
                    minimum: 0
                    type: integer
                  flavors:
                    items:
                      maxLength: 30
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    maxItems: 64
                    type: array
                    description: The flavors that are lent as VMs. By default, all of the Site's.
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
                    description: Which of the Site's Hosts are lent whole. By default none, and with {}
                      all.
                  sudo:
                    default: Never
                    description: 'Where the borrower may become root. Root defeats cleaning, so with Always
                      only those Hosts are lent whole that have `reset: Hook`, to be reimaged.'
                    enum:
                    - Never
                    - VMs
                    - Always
                    type: string
                  firstUID:
                    default: 2100000000
                    description: Accounts get a random user id from here on. Nobody else may use these,
                      on any file server.
                    maximum: 2147483647
                    minimum: 1000
                    type: integer
                  lastUID:
                    default: 2100999999
                    description: The last of those ids.
                    maximum: 2147483647
                    minimum: 1000
                    type: integer
                  webhook:
                    properties:
                      url:
                        maxLength: 2048
                        pattern: ^https?://[!-~]+$
                        type: string
                        description: Where warnings are posted, as JSON.
                      secretRef:
                        properties:
                          name:
                            description: Name of a Secret in the Site's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                        description: Its entry `url` replaces the field above, and its entry `token` is
                          sent as a bearer token.
                    type: object
                    x-kubernetes-validations:
                    - message: give url or secretRef
                      rule: has(self.url) || has(self.secretRef)
                    description: Where warnings go, besides the lease's events.
                type: object
                x-kubernetes-validations:
                - message: firstUID must not be above lastUID
                  rule: self.firstUID <= self.lastUID
                description: Who may lease machines here.
              ownerID:
                pattern: ^[a-z0-9]{8,32}$
                type: string
                description: Tags this Site's machines, and survives `clusterctl move`. Sluice writes
                  this.
            type: object
            x-kubernetes-validations:
            - message: a driver needs machines to make
              rule: '!has(self.driver) || has(self.machines)'
            - message: ownerID tags this Site's machines, so it cannot change
              rule: '!has(oldSelf.ownerID) || !has(self.ownerID) || self.ownerID == oldSelf.ownerID'
            description: The quota, the price and the driver.
        type: object
