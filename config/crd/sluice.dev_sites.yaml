# Generated from sluice/resources by hack/generate. Do not edit.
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
                              description: Its libvirt connection.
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
                    required:
                    - hypervisors
                    type: object
                    description: QEMU guests on your own hypervisors.
                  ec2:
                    properties:
                      region:
                        description: Such as eu-west-1.
                        type: string
                    required:
                    - region
                    type: object
                    description: Amazon EC2.
                  openstack:
                    properties:
                      project:
                        description: The project's name.
                        type: string
                    required:
                    - project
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
                type: object
                description: How its Hosts reach those of other Sites.
              lending:
                properties:
                  namespaces:
                    description: Whose leases this Site serves.
                    items:
                      type: string
                    type: array
                type: object
                description: Who may lease machines here.
              ownerID:
                pattern: ^[a-z0-9]{8,32}$
                type: string
                description: Tags this Site's machines, and survives `clusterctl move`. Sluice writes
                  this.
            type: object
            description: The quota, the price and the driver.
        type: object
