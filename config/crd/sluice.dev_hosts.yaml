# Generated from sluice/core/resources by hack/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hosts.sluice.dev
  labels:
    clusterctl.cluster.x-k8s.io/move-hierarchy: ''
spec:
  group: sluice.dev
  scope: Namespaced
  names:
    kind: Host
    listKind: HostList
    plural: hosts
    singular: host
    categories:
    - sluice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Address
      type: string
      jsonPath: .spec.address
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Cluster
      type: string
      jsonPath: .spec.claim.cluster
      priority: 0
    - name: Machine
      type: string
      jsonPath: .spec.claim.machine
      priority: 0
    - name: Moving to
      type: string
      jsonPath: .spec.move.to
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
    - name: Power
      type: string
      jsonPath: .status.power.state
      priority: 1
    - name: OS
      type: string
      jsonPath: .status.facts.os
      priority: 1
    - name: GFLOPS
      type: number
      jsonPath: .status.profile.values.gflops.value
      priority: 1
    - name: Cost
      type: string
      jsonPath: .status.profile.values.costTier.value
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: A machine that Sluice can reach by SSH and lend to one cluster at a time.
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
              cleaning:
                properties:
                  claimID:
                    description: The claim that was cleaned up after.
                    type: string
                  removed:
                    description: What was tied to the claim, and was removed or put back as it had been.
                    items:
                      type: string
                    type: array
                  left:
                    description: What is new since the claim began, but was left because nothing ties
                      it to the claim.
                    items:
                      type: string
                    type: array
                  removedCount:
                    default: 0
                    description: How many things were removed, listed or not.
                    type: integer
                  leftCount:
                    default: 0
                    description: How many things were left, listed or not.
                    type: integer
                required:
                - claimID
                type: object
                description: What the last cleaning did. Each list ends after 100 items.
              move:
                properties:
                  id:
                    description: The request that this describes.
                    type: string
                  to:
                    description: Its MachineDeployment, or empty for the pool.
                    type: string
                  phase:
                    enum:
                    - Waiting
                    - Draining
                    - Releasing
                    - Cleaning
                    - Joining
                    - Done
                    - Cancelled
                    - Failed
                    type: string
                    description: How far it has come.
                  message:
                    default: ''
                    description: What it waits for, or how it ended.
                    type: string
                required:
                - id
                - to
                - phase
                type: object
                description: The move that is under way, or else the last one.
              phase:
                enum: &id001
                - Unavailable
                - Available
                - Claimed
                - Cleaning
                - Quarantined
                - PoweringOff
                - 'Off'
                - PoweringOn
                - SetAside
                type: string
                description: Where the Host is in its life cycle. Only an Available Host can be claimed.
              phaseTimes:
                items:
                  properties:
                    phase:
                      enum: *id001
                      type: string
                      description: A phase that the Host has been in.
                    start:
                      description: When the Host last entered it.
                      pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                      type: string
                    end:
                      pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                      type: string
                      description: When the Host left it.
                  required:
                  - phase
                  - start
                  type: object
                maxItems: 9
                type: array
                description: The last stay in each phase, oldest first.
              facts:
                properties:
                  hostname:
                    description: The machine's own short name, which Slurm uses.
                    type: string
                  fullHostname:
                    type: string
                    description: Its name as the kernel has it, which may hold a domain. A kubelet uses
                      this one.
                  addresses:
                    description: The IP address that the machine was reached at.
                    items:
                      type: string
                    type: array
                  os:
                    description: Distribution and release.
                    type: string
                  architecture:
                    description: Processor architecture, in Kubernetes' spelling.
                    type: string
                  cpus:
                    description: Logical processors.
                    type: integer
                  memoryMiB:
                    description: Memory.
                    type: integer
                  python:
                    description: Version of the Python that Sluice runs there.
                    type: string
                  claimID:
                    type: string
                    description: The claim that the machine itself has on record.
                  systemUUID:
                    type: string
                    description: The firmware's UUID, or else the machine id. The machine's BMC is known
                      by it.
                required:
                - hostname
                - os
                - architecture
                - cpus
                - memoryMiB
                - python
                type: object
                description: What the last successful check found.
              profile:
                properties:
                  version:
                    default: 1
                    description: The version of this format.
                    type: integer
                  values:
                    additionalProperties:
                      properties:
                        value:
                          description: A number, a text or a list. It is absent if the origin is Unknown.
                          x-kubernetes-preserve-unknown-fields: true
                        unit:
                          type: string
                          description: The unit of a number.
                        origin:
                          description: How it was come by.
                          enum:
                          - Measured
                          - LookedUp
                          - Estimated
                          - Unknown
                          type: string
                        time:
                          description: When it was found. A round that finds the same again leaves this
                            alone.
                          pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                          type: string
                        note:
                          type: string
                          description: The method, or why the value is unknown.
                        low:
                          type: number
                          description: The lower end of an estimate's error band.
                        high:
                          type: number
                          description: The upper end of that band.
                        stale:
                          type: string
                          description: Why the last attempt failed, so that this is an earlier value.
                      required:
                      - origin
                      - time
                      type: object
                    description: All that is known, by name.
                    type: object
                  labels:
                    description: The coarse words that become Node labels and Slurm features.
                    items:
                      type: string
                    type: array
                  anomalies:
                    additionalProperties:
                      type: string
                    description: 'By value: how it has fallen away from its history, or from like Hosts.'
                    type: object
                  drained:
                    type: boolean
                    description: The Host is given no new work, because of those anomalies.
                  failure:
                    type: string
                    description: Why the last round could not be made.
                  history:
                    properties:
                      series:
                        additionalProperties:
                          properties:
                            usual:
                              description: Past samples that were not low, oldest first.
                              items:
                                type: number
                              type: array
                            recent:
                              description: The last few samples, low or not.
                              items:
                                type: number
                              type: array
                          type: object
                        description: Samples of the values that are watched for anomalies.
                        type: object
                      incidents:
                        description: What has counted against stability in the last seven days.
                        items:
                          properties:
                            kind:
                              description: What happened.
                              enum:
                              - reboots
                              - restarts
                              - oomKills
                              - nodeFailures
                              type: string
                            time:
                              description: When it was noticed.
                              pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                              type: string
                            count:
                              description: How often.
                              type: integer
                          required:
                          - kind
                          - time
                          - count
                          type: object
                        type: array
                      marks:
                        additionalProperties:
                          type: string
                        description: The counters as the last round saw them.
                        type: object
                    type: object
                    description: What the next round compares with.
                type: object
                description: What the machine has, and how fast, frugal, dear and trustworthy it is.
              power:
                properties:
                  state:
                    enum:
                    - 'On'
                    - 'Off'
                    type: string
                    description: What was last seen.
                  since:
                    description: When that was first seen.
                    pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                    type: string
                  bootSeconds:
                    type: number
                    description: How long the last boot took, from switching on until the Host was checked.
                  attempts:
                    default: 0
                    description: The attempts to boot since the Host was last up.
                    type: integer
                  switchedAt:
                    type: string
                    description: When the shutdown, or the attempt to boot, that is under way began.
                  shutdownAccepted:
                    type: boolean
                    description: The machine found itself free, and began to shut down. It has not been
                      seen up since.
                  plannedBoots:
                    description: The last boots that Sluice ended, which do not count against the Host's
                      stability.
                    items:
                      type: string
                    type: array
                required:
                - state
                - since
                type: object
                description: Whether the machine is on, and how long it takes to boot.
              instance:
                properties:
                  state:
                    enum:
                    - Starting
                    - Running
                    - Suspending
                    - Suspended
                    - Destroying
                    - Failed
                    type: string
                    description: What the driver last showed.
                  hypervisor:
                    type: string
                    description: Where it runs, with libvirt.
                  since:
                    pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                    type: string
                    description: When that was first seen.
                required:
                - state
                type: object
                description: What the Site's driver shows of the machine.
              mesh:
                properties:
                  claimID:
                    description: The claim that the tunnels belong to, and end with.
                    type: string
                  publicKey:
                    pattern: ^[A-Za-z0-9+/]{43}=$
                    type: string
                    description: The Host's public key. Its private key never leaves it.
                  peers:
                    default: 0
                    description: How many Hosts it should have a tunnel to.
                    type: integer
                  admitted:
                    default: false
                    description: Whether enough of them answer for the Host to be bootstrapped.
                    type: boolean
                  reason:
                    default: Connecting
                    description: Connected, or else the cause, as one word for programs.
                    type: string
                  message:
                    default: ''
                    description: The cause and the remedy, for people.
                    type: string
                  settings:
                    properties:
                      port:
                        default: 51820
                        description: The UDP port that this Site's Hosts listen on.
                        maximum: 65535
                        minimum: 1
                        type: integer
                      mtu:
                        default: 1420
                        description: 'The largest packet in a tunnel: 80 bytes less than the way to the
                          other Sites carries.'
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
                    description: Its Site's settings as last seen, which stay in force if that Site is
                      deleted.
                required:
                - claimID
                type: object
                description: Its place in the WireGuard network between Sites.
            type: object
            description: What Sluice last saw.
          spec:
            properties:
              address:
                description: Host name or IP address, which the manager and the other hosts can reach.
                  For an instance, Sluice writes this.
                maxLength: 253
                pattern: ^[A-Za-z0-9:][-A-Za-z0-9.:]*$
                type: string
              port:
                default: 22
                description: SSH port.
                maximum: 65535
                minimum: 1
                type: integer
              user:
                default: root
                description: SSH account. Any account but root needs sudo without a password.
                maxLength: 64
                pattern: ^[A-Za-z_][-A-Za-z0-9_.@]*$
                type: string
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
                description: The private key to log in with.
              hostKey:
                maxLength: 4096
                type: string
                description: The public host key, as `ssh-ed25519 AAAA...`. If unset, it is pinned on
                  first contact.
              python:
                maxLength: 256
                pattern: ^[\w/][-\w./+]*$
                type: string
                description: The Python that Sluice runs there as root. By default it is python3 or, if
                  that is older than 3.9, the newest python3.x on root's PATH.
              site:
                maxLength: 63
                type: string
                description: The failure domain that the Host stands in.
              reset:
                enum:
                - Reboot
                - Hook
                type: string
                description: 'What follows cleaning: a reboot, or the manager''s --reset-hook, which may
                  reimage.'
              profiling:
                properties:
                  enabled:
                    default: true
                    description: Whether the manager profiles the Host.
                    type: boolean
                  hourlyPrice:
                    maximum: 1000000.0
                    minimum: 0
                    type: number
                    description: What the Host truly costs, in USD an hour. By default, that is estimated.
                  onAnomaly:
                    default: Report
                    description: Drain gives an anomalous Host no new work until it recovers. It ends
                      no running work.
                    enum:
                    - Report
                    - Drain
                    type: string
                type: object
                description: How the Host is profiled, and what follows from that. Without it, an instance
                  is only described by its flavor.
              power:
                properties:
                  address:
                    description: redfish://BMC[/redfish/v1/Systems/ID], ipmi://BMC, or wol://BROADCAST?mac=MAC.
                      Each may have a port. redfish+http:// has no TLS.
                    maxLength: 512
                    pattern: ^(redfish|redfish\+http|ipmi|wol)://[-A-Za-z0-9._:/\[\]?=]+$
                    type: string
                  credentialsSecretRef:
                    properties:
                      name:
                        description: Name of a Secret in the Host's namespace, with the entries `username`
                          and `password`.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: The BMC's login. Wake-on-LAN needs none.
                  tls:
                    properties:
                      ca:
                        maxLength: 65536
                        type: string
                        description: The authorities that may sign the BMC's certificate, as PEM. By default,
                          the system's.
                      fingerprint:
                        pattern: ^([0-9A-Fa-f]{2}:?){32}$
                        type: string
                        description: The SHA-256 of the one certificate to accept, whoever signed it.
                      insecureSkipVerify:
                        type: boolean
                        description: Accept any certificate. Whoever is on the path can then read the
                          password.
                    type: object
                    description: Which certificate a Redfish BMC must show.
                  uuid:
                    pattern: ^[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){6}$
                    type: string
                    description: The UUID that this machine's BMC shows, where that is not the machine's
                      own.
                  online:
                    default: true
                    description: Whether the Host should be on. One that is claimed or moving stays on
                      all the same.
                    type: boolean
                  bootTimeoutSeconds:
                    default: 900
                    description: How long one attempt to boot may take, until SSH answers.
                    maximum: 86400
                    minimum: 1
                    type: integer
                  bootAttempts:
                    default: 3
                    description: After this many failed attempts, the Host is set aside.
                    maximum: 10
                    minimum: 1
                    type: integer
                  shutdownTimeoutSeconds:
                    default: 300
                    description: How long a shutdown may take before the BMC cuts the power.
                    maximum: 86400
                    minimum: 1
                    type: integer
                required:
                - address
                type: object
                description: How the machine is switched on and off, and which it should be.
              instance:
                properties:
                  id:
                    description: Tags the machine, so that it is found again if the answer to its creation
                      is lost.
                    pattern: ^[a-z0-9]{8,32}$
                    type: string
                  flavor:
                    description: One of the Site's flavors.
                    maxLength: 30
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  suspended:
                    default: false
                    description: Whether it should sleep. One that serves a cluster or is moving stays
                      awake all the same.
                    type: boolean
                  hypervisor:
                    maxLength: 30
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: Where it should run, with libvirt. A change migrates it. By default,
                      wherever it fits.
                  migration:
                    default: Live
                    description: How it is migrated.
                    enum:
                    - Live
                    - Offline
                    type: string
                  record:
                    properties:
                      owner:
                        description: The Site's ownerID, which tags the machine.
                        pattern: ^[a-z0-9]{8,32}$
                        type: string
                      place:
                        maxLength: 2048
                        type: string
                        description: Where the machine is. It counts as gone only when this place says
                          so. Remove this field if the place itself is gone for good.
                      size:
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
                        description: What it takes of the quota, whatever becomes of its flavor.
                      hourlyPrice:
                        default: 0
                        description: Its price when it was ordered, in USD an hour.
                        type: number
                      image:
                        description: What it was started from.
                        maxLength: 1024
                        type: string
                      recipe:
                        description: A digest of what went into it, which labels its golden image.
                        maxLength: 63
                        type: string
                      golden:
                        default: false
                        description: Whether it was started from that image.
                        type: boolean
                      stage:
                        enum:
                        - Ordered
                        - Booting
                        - Capturing
                        - Securing
                        - Configured
                        type: string
                        description: How far it has come.
                      since:
                        description: When that stage began.
                        pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                        type: string
                    required:
                    - owner
                    - size
                    - image
                    - recipe
                    - stage
                    - since
                    type: object
                    description: Written by Sluice before it asks for the machine. Unlike a status, it
                      survives `clusterctl move`.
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
                    required:
                    - reason
                    - message
                    type: object
                    description: Why the machine could not be made. Sluice writes this.
                required:
                - id
                - flavor
                type: object
                description: The machine that the Site's driver makes for this Host, and destroys with
                  it.
              claim:
                properties:
                  id:
                    description: Identifies this claim on the machine itself. Unlike a UID, it survives
                      `clusterctl move`.
                    pattern: ^[a-z0-9]{8,32}$
                    type: string
                  machine:
                    description: The SluiceMachine that holds the Host.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  cluster:
                    default: ''
                    description: The Cluster that the machine belongs to.
                    type: string
                  lease:
                    maxLength: 320
                    type: string
                    description: The HostLease that holds the Host instead, as namespace/name.
                  encryptPublic:
                    type: boolean
                    description: The cluster's traffic to and from public addresses goes through WireGuard.
                  cleaningRoles:
                    items:
                      maxLength: 63
                      pattern: ^[a-z][-a-z0-9_]*$
                      type: string
                    maxItems: 32
                    type: array
                    description: The machine's cleaningRoles, which must succeed before the claim ends.
                  released:
                    default: false
                    description: The machine has let go. The claim ends once the Host is verified clean.
                    type: boolean
                  quarantine:
                    type: string
                    description: Why cleaning failed. Remove this field to clean again.
                  force:
                    type: boolean
                    description: End the claim even if the Host cannot be verified clean.
                  resetFrom:
                    type: string
                    description: The boot in which the Host was verified clean. The claim ends in the
                      next one.
                required:
                - id
                - machine
                type: object
                description: Who holds the Host. Sluice writes this.
              move:
                properties:
                  id:
                    description: Identifies this request, so that each side is scaled for it exactly once.
                    pattern: ^[a-z0-9]{8,32}$
                    type: string
                  to:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The MachineDeployment to move to. Without it, the Host goes back to the
                      pool.
                  by:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The Balancer that asked for it, which may call it off.
                  evict:
                    default: true
                    description: Whether pods are evicted. If not, they are waited for, as Slurm's jobs
                      are.
                    type: boolean
                  deadline:
                    pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$
                    type: string
                    description: When Slurm jobs that still run are requeued. Without it, they are waited
                      for.
                  committed:
                    default: false
                    description: Draining is over, so the move can no longer be cancelled. Sluice writes
                      this.
                    type: boolean
                  source:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The MachineDeployment that gives the Host up. Sluice writes this.
                  machine:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The Machine that gives the Host up. Sluice writes this.
                required:
                - id
                type: object
                description: A request to move the Host. Removing it cancels the move; Sluice removes
                  it at the end.
            required:
            - sshKeySecretRef
            type: object
            x-kubernetes-validations:
            - message: address is required
              rule: has(self.address) || has(self.instance)
            - message: an instance needs a site
              rule: '!has(self.instance) || has(self.site)'
            - message: an instance is suspended, not switched
              rule: '!has(self.instance) || !has(self.power)'
            - message: an instance's site, id and flavor are fixed; make another Host
              rule: has(self.instance) == has(oldSelf.instance) && (!has(self.instance) || self.site ==
                oldSelf.site && self.instance.id == oldSelf.instance.id && self.instance.flavor == oldSelf.instance.flavor)
            description: How to reach the machine, and who holds it.
        required:
        - spec
        type: object
