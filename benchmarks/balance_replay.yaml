# Chosen on parts of the SDSC SP2 log. Slurm's hosts take hours to drain, so the pods need room
# ahead of the morning, and many drains must be under way at once.
apiVersion: sluice.dev/v1alpha1
kind: Balancer
metadata:
  name: replay
spec:
  groups:
    - {name: slurm, max: 1000}
    - {name: kubernetes, max: 1000, priority: 1, spare: 6}
  budget: {atOnce: 64, perHour: 200}
