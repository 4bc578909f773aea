# Lets the lab's Hosts flow between Slurm and Kubernetes. A real pool would wait minutes, not seconds.
apiVersion: sluice.dev/v1alpha1
kind: Balancer
metadata:
  name: lab
spec:
  groups:
    - name: hpc-compute
      max: 5
    - name: cloud-workers
      max: 3
      # Services come first: for them, busy Slurm nodes are drained. Their jobs still finish.
      priority: 1
  idleSeconds: 5
  cooldownSeconds: 20
  powerOffSeconds: 120
