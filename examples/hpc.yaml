# A Slurm cluster for the lab: one controller and two compute nodes, on any free Hosts.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: hpc
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: SluiceCluster, name: hpc}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: SlurmControlPlane, name: hpc}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceCluster
metadata:
  name: hpc
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceMachineTemplate
metadata:
  name: hpc
spec:
  template:
    spec:
      hostSelector:
        matchLabels:
          sluice.dev/pool: lab
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: SlurmControlPlane
metadata:
  name: hpc
spec:
  machineTemplate:
    spec:
      infrastructureRef:
        {apiGroup: infrastructure.cluster.x-k8s.io, kind: SluiceMachineTemplate, name: hpc}
  # On a shared file system, so that the controller can be replaced or have a backup.
  stateDir: /shared/slurm-state
  partitions:
    - name: batch
  settings:
    SchedulerParameters: batch_sched_delay=0,sched_min_interval=0
    # For the lab only: its hosts share one machine's cores, and each declares more.
    SlurmdParameters: config_overrides
  pods:
    spoolDir: /shared/sluice
    volumeDir: /shared/sluice   # for volumes on demand, so nothing may purge it
    accounts:
      "*": lab1
      team-b: lab2
    sharedPaths:
      - path: /shared
    uncontainedNamespaces: [default]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha1
kind: SlurmConfigTemplate
metadata:
  name: hpc-compute
spec:
  template:
    spec:
      cpus: 8
      memoryMiB: 16384
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: hpc-compute
  annotations:
    # Not spec.replicas, which would undo every move each time that this is applied.
    sluice.dev/initial-replicas: "2"
spec:
  clusterName: hpc
  selector:
    matchLabels: {}
  rollout:
    strategy:
      type: RollingUpdate
      # The default, a surge of one, would wait for ever in a pool with no free Host.
      rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      clusterName: hpc
      bootstrap:
        configRef:
          {apiGroup: bootstrap.cluster.x-k8s.io, kind: SlurmConfigTemplate, name: hpc-compute}
      infrastructureRef:
        {apiGroup: infrastructure.cluster.x-k8s.io, kind: SluiceMachineTemplate, name: hpc}
