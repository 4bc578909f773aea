# A Slurm cluster on the Hosts of its namespace. docs/installing.md lists the variables.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: SluiceCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: SlurmControlPlane
    name: "${CLUSTER_NAME}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceCluster
metadata:
  name: "${CLUSTER_NAME}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceMachineTemplate
metadata:
  name: "${CLUSTER_NAME}"
spec:
  template:
    spec:
      hostSelector:
        matchLabels: ${HOST_LABELS:=null}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: SlurmControlPlane
metadata:
  name: "${CLUSTER_NAME}"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: SluiceMachineTemplate
        name: "${CLUSTER_NAME}"
  stateDir: "${SHARED_DIR}/slurm-state"
  pods:
    spoolDir: "${SHARED_DIR}/sluice"
    volumeDir: "${SHARED_DIR}/sluice"
    accounts:
      "${NAMESPACE}": "${POD_ACCOUNT}"
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha1
kind: SlurmConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-compute"
spec:
  template:
    spec:
      role: Compute
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME}-compute"
  annotations:
    # Not spec.replicas, which would undo every move each time that this is applied.
    sluice.dev/initial-replicas: "${WORKER_MACHINE_COUNT}"
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels: {}
  rollout:
    strategy:
      type: RollingUpdate
      # The default, a surge of one, would wait for ever in a pool with no free Host.
      rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      clusterName: "${CLUSTER_NAME}"
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: SlurmConfigTemplate
          name: "${CLUSTER_NAME}-compute"
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: SluiceMachineTemplate
        name: "${CLUSTER_NAME}"
