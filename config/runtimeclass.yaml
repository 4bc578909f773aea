# `runtimeClassName: slurm` sends a pod to the virtual Node of a Slurm partition.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: slurm
handler: slurm
scheduling:
  nodeSelector:
    sluice.dev/virtual-node: partition
  tolerations:
    - key: sluice.dev/virtual-node
      operator: Equal
      value: partition
      effect: NoSchedule
    - key: sluice.dev/virtual-node
      operator: Equal
      value: partition
      effect: PreferNoSchedule
    - key: sluice.dev/not-a-worker
      operator: Exists
      effect: PreferNoSchedule
    # A job goes on running while the virtual kubelet is away, so its pod must not be evicted.
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
