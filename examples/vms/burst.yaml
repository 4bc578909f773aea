# After `sluice lab vms`: Slurm nodes that exist only while a job waits for them. Try
#   sluice ssh hpc --user lab1 -- srun -C sluice.site-vms --mem=50 --chdir=/tmp hostname
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceMachineTemplate
metadata:
  name: hpc-vms
spec:
  template:
    spec:
      hostSelector:
        matchLabels:
          sluice.dev/pool: vms
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha1
kind: SlurmConfigTemplate
metadata:
  name: hpc-vms
spec:
  template:
    spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: hpc-vms
  annotations:
    # Not spec.replicas, which would undo every move each time that this is applied.
    sluice.dev/initial-replicas: "0"
spec:
  clusterName: hpc
  selector:
    matchLabels: {}
  template:
    spec:
      clusterName: hpc
      bootstrap:
        configRef:
          {apiGroup: bootstrap.cluster.x-k8s.io, kind: SlurmConfigTemplate, name: hpc-vms}
      infrastructureRef:
        {apiGroup: infrastructure.cluster.x-k8s.io, kind: SluiceMachineTemplate, name: hpc-vms}
---
apiVersion: sluice.dev/v1alpha1
kind: Balancer
metadata:
  name: burst
spec:
  groups: [{name: hpc-vms, max: 1}]
  sites: [{name: vms}]
  giveBackSeconds: 5
  cooldownSeconds: 0
