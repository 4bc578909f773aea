# For `sluice sim run examples/simulator/pool.yaml --balancer` this file, and for `sluice plan`.
apiVersion: sluice.dev/v1alpha1
kind: Balancer
metadata:
  name: pool
spec:
  groups:
    - {name: hpc-compute, max: 8}
    - {name: cloud-workers, min: 1, max: 8, priority: 1}
  powerOffSeconds: 900
