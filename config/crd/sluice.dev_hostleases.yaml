# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostleases.sluice.dev
  labels:
    clusterctl.cluster.x-k8s.io/move-hierarchy: ''
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: HostLease
    listKind: HostLeaseList
    plural: hostleases
    singular: hostlease
    categories:
    - sluice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .spec.type
      priority: 0
    - name: Count
      type: integer
      jsonPath: .spec.count
      priority: 0
    - name: User
      type: string
      jsonPath: .spec.user
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Until
      type: string
      jsonPath: .status.until
      priority: 0
    - name: Address
      type: string
      jsonPath: .status.machines[0].address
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
        description: Lends a person machines, with their SSH key, until a time.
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
              phase:
                enum:
                - Pending
                - Active
                - Expired
                - Ended
                type: string
                description: An Expired lease's VMs are suspended, and a renewal resumes them. Ended is
                  final.
              site:
                type: string
                description: The Site that lends.
              startedAt:
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
                description: When the term began.
              until:
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
                description: The end that has been granted.
              renewableUntil:
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
                description: The latest end that a renewal may ask for.
              destroyAt:
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
                description: When an expired lease's VMs are destroyed.
              machines:
                description: 'What is lent. This is only a report: a Host''s own claim says whose it is.'
                items:
                  properties:
                    host:
                      description: The Host's name.
                      type: string
                    namespace:
                      description: The Host's namespace.
                      type: string
                    state:
                      enum:
                      - Starting
                      - Running
                      - Suspended
                      - Unreachable
                      type: string
                      default: Starting
                      description: Only a Running machine can be logged in to.
                    address:
                      type: string
                      description: Where to log in.
                    port:
                      type: integer
                      description: SSH port.
                    account:
                      type: string
                      description: Whom to log in as.
                    hostKey:
                      type: string
                      description: The machine's public key, for known_hosts.
                    idleSince:
                      pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                      type: string
                      description: Since when a running VM has been seen with no login and a low load.
                  required:
                  - host
                  - namespace
                  type: object
                type: array
              warning:
                properties:
                  until:
                    description: The end that the borrower has been warned of.
                    pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                    type: string
                  attempts:
                    default: 0
                    description: How often the webhook has been called for it.
                    type: integer
                  retryAt:
                    pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                    type: string
                    description: When it is called next. Absent once it has answered, or has been given
                      up.
                required:
                - until
                type: object
                description: The last warning.
            type: object
            description: What has been granted, and how to log in.
          spec:
            properties:
              type:
                default: VM
                description: Virtual machines that are made for the lease, or whole Hosts of the pool.
                enum:
                - VM
                - Host
                type: string
              count:
                default: 1
                description: How many. They come from one Site, all or none.
                maximum: 64
                minimum: 1
                type: integer
              flavor:
                maxLength: 30
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: The size of each VM. By default, the cheapest that is lent.
              site:
                maxLength: 63
                pattern: ^[a-z0-9][-a-z0-9.]*$
                type: string
                description: The only Site to ask. By default, the cheapest that lends to this namespace
                  and has room.
              user:
                description: The person. The account is this name after `lease-`.
                maxLength: 26
                pattern: ^[a-z0-9][-a-z0-9_]*$
                type: string
              sshKeys:
                description: Public keys, each as in a .pub file.
                items:
                  maxLength: 4096
                  type: string
                maxItems: 16
                minItems: 1
                type: array
              until:
                description: When the lease ends, in UTC. Change it to renew. status.until is what has
                  been granted.
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                type: string
              contact:
                maxLength: 254
                type: string
                description: Passed to the Site's webhook, so that it can reach the person.
              wake:
                maxLength: 64
                type: string
                description: Set this to any new value, such as the time, to wake VMs that a rule has
                  suspended.
            required:
            - user
            - sshKeys
            - until
            type: object
            x-kubernetes-validations:
            - message: type cannot be changed; create another lease
              rule: self.type == oldSelf.type
            - message: count cannot be changed; create another lease
              rule: self.count == oldSelf.count
            - message: user cannot be changed; create another lease
              rule: self.user == oldSelf.user
            - message: sshKeys cannot be changed; create another lease
              rule: self.sshKeys == oldSelf.sshKeys
            - message: flavor cannot be changed; create another lease
              rule: has(self.flavor) == has(oldSelf.flavor) && (!has(self.flavor) || self.flavor == oldSelf.flavor)
            - message: site cannot be changed; create another lease
              rule: has(self.site) == has(oldSelf.site) && (!has(self.site) || self.site == oldSelf.site)
            - message: only a VM has a flavor
              rule: self.type == 'VM' || !has(self.flavor)
            description: What is lent, to whom, and until when.
        required:
        - spec
        type: object
