# The same cluster, from the ClusterClass `slurm`.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  topology:
    classRef:
      name: slurm
    # Cluster API requires one. It selects nothing, but raising it replaces the compute Machines.
    # With a minor number under 3, its check of version skew underflows and blocks every node.
    version: v1.3.0
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - class: node
          name: compute
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: hosts
        value:
          hostSelector:
            matchLabels: ${HOST_LABELS:=null}
      - name: slurm
        value:
          stateDir: "${SHARED_DIR}/slurm-state"
          pods:
            spoolDir: "${SHARED_DIR}/sluice"
            volumeDir: "${SHARED_DIR}/sluice"
            accounts:
              "${NAMESPACE}": "${POD_ACCOUNT}"
