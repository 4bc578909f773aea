# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: balancers.sluice.dev
  labels:
    clusterctl.cluster.x-k8s.io/move-hierarchy: ''
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: Balancer
    listKind: BalancerList
    plural: balancers
    singular: balancer
    categories:
    - sluice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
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
    - name: Latest
      type: string
      jsonPath: .status.decisions[0].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: Moves Hosts between groups to where work waits, and switches idle ones off.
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
              groups:
                items:
                  properties:
                    name:
                      description: The MachineDeployment.
                      type: string
                    side:
                      description: Slurm or Kubernetes.
                      type: string
                    hosts:
                      description: How many Hosts it has, with those on their way in and without those
                        on their way out.
                      type: integer
                    idle:
                      description: How many of them have no work.
                      type: integer
                    waiting:
                      description: How many jobs or pods wait for a Host that it could give them.
                      type: integer
                    surplus:
                      type: integer
                      description: How many of its workers have the taint that steers new pods to the
                        others.
                  required:
                  - name
                  - side
                  - hosts
                  - idle
                  - waiting
                  type: object
                type: array
                description: Each group, as last seen.
              decisions:
                items:
                  properties:
                    action:
                      description: Move, Release, Cancel, PowerOff, PowerOn, Suspend, Resume, Migrate
                        or Destroy.
                      type: string
                    host:
                      description: The Host.
                      type: string
                    to:
                      type: string
                      description: The group that it moves to, or the hypervisor.
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    time:
                      pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                      type: string
                      description: When it was done.
                  required: &id001
                  - action
                  - host
                  - reason
                  - message
                  type: object
                type: array
                description: The latest things done, newest first.
              recommendations:
                items:
                  properties:
                    action:
                      description: Move, Release, Cancel, PowerOff, PowerOn, Suspend, Resume, Migrate
                        or Destroy.
                      type: string
                    host:
                      description: The Host.
                      type: string
                    to:
                      type: string
                      description: The group that it moves to, or the hypervisor.
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    time:
                      pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                      type: string
                      description: When it was done.
                  required: *id001
                  type: object
                type: array
                description: What would be done now, in the mode Recommend.
              waits:
                items:
                  properties:
                    reason:
                      description: The cause, as one word for programs.
                      type: string
                    message:
                      description: What waits, and why.
                      type: string
                  required:
                  - reason
                  - message
                  type: object
                type: array
                description: What is not being done, and why.
              movesBegun:
                items:
                  pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                  type: string
                type: array
                description: When each move of the last hour began, so that a restart does not renew the
                  budget.
              history:
                items:
                  properties:
                    name:
                      description: The MachineDeployment.
                      type: string
                    at:
                      description: When it was last added to, in Unix time.
                      type: number
                    recent:
                      description: Its recent demand, in Hosts.
                      items:
                        type: number
                      type: array
                    daily:
                      description: Its demand by the time of day.
                      items:
                        type: number
                      type: array
                    first:
                      default: 0
                      description: How many Hosts it had when the history began.
                      type: integer
                  required:
                  - name
                  - at
                  type: object
                type: array
                description: Past demand, from which it sizes spare room, kept here so that a restart
                  does not lose it.
              taintedClusters:
                items:
                  type: string
                type: array
                description: The Clusters in which Nodes may have its taint, which it removes when it
                  stops acting.
              acceptedRules:
                type: string
                description: The last rules that worked. They stay in force while the spec's do not.
            type: object
            description: What was decided, and why.
          spec:
            properties:
              groups:
                description: The groups that share the pool.
                items:
                  properties:
                    name:
                      description: A MachineDeployment in the Balancer's namespace, of Slurm nodes or
                        Kubernetes workers.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    min:
                      default: 0
                      description: The fewest Hosts that it has.
                      maximum: 100000
                      minimum: 0
                      type: integer
                    max:
                      description: The most.
                      maximum: 100000
                      minimum: 0
                      type: integer
                    priority:
                      default: 0
                      description: A group may drain the busy Hosts of one with a lower priority.
                      maximum: 1000
                      minimum: -1000
                      type: integer
                    spare:
                      default: 0
                      description: How many Hosts' worth of room it keeps free for work to come.
                      maximum: 100000
                      minimum: 0
                      type: integer
                  required:
                  - name
                  - max
                  type: object
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: a group's min must not be above its max
                  rule: self.all(g, g.min <= g.max)
              mode:
                default: Act
                description: Recommend only reports what would be done.
                enum:
                - Act
                - Recommend
                type: string
              idleSeconds:
                default: 60
                description: How long a Host is idle before a group of no higher priority may take it.
                maximum: 2678400
                minimum: 0
                type: integer
              cooldownSeconds:
                default: 60
                description: How long a Host stays where it has been put.
                maximum: 2678400
                minimum: 0
                type: integer
              powerOffSeconds:
                maximum: 2678400
                minimum: 0
                type: integer
                description: How long a Host is idle before it is switched off. By default, none ever
                  is.
              sites:
                items:
                  properties:
                    name:
                      description: A Site in the Balancer's namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    flavors:
                      items:
                        maxLength: 30
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      maxItems: 64
                      type: array
                      description: The only flavors to order. By default, any; with an empty list, none.
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                description: The Sites in which it may order machines, which may cost money, and in which
                  rules may suspend, resume and migrate VMs. Among those of one price, the first is preferred.
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              giveBackSeconds:
                default: 600
                description: How long a machine that it ordered is idle before it is destroyed or suspended.
                maximum: 2678400
                minimum: 0
                type: integer
              budget:
                properties:
                  atOnce:
                    default: 16
                    description: How many moves may be under way.
                    maximum: 100000
                    minimum: 1
                    type: integer
                  perHour:
                    default: 60
                    description: How many may begin in any hour.
                    maximum: 2000
                    minimum: 1
                    type: integer
                type: object
                description: Limits on moves.
              rules:
                maxLength: 65536
                type: string
                description: CLIPS rules, which propose more.
              timeZone:
                default: UTC
                description: The zone of the clock that rules see, such as Europe/Athens.
                maxLength: 64
                pattern: ^[-A-Za-z0-9_+/]+$
                type: string
            required:
            - groups
            type: object
            description: The groups and the terms.
        required:
        - spec
        type: object
