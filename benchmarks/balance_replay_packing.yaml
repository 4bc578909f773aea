# balance_replay.yaml, with a rule that packs the pods which kube-scheduler has spread.
apiVersion: sluice.dev/v1alpha1
kind: Balancer
metadata:
  name: replay
spec:
  groups:
    - {name: slurm, max: 1000}
    - {name: kubernetes, max: 1000, priority: 1, spare: 6}
  budget: {atOnce: 64, perHour: 200}
  rules: |
    (defrule always => (assert (pack (group "kubernetes"))))
