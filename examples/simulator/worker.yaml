# For `sluice sim sweep --pod`: runs each part of a sweep as a Slurm job, with no container.
apiVersion: v1
kind: Pod
metadata:
  annotations:
    sluice.dev/modules: ""
spec:
  runtimeClassName: slurm
  containers:
    - name: sweep
      image: none
      # Sluice with its `sim` extra, where every node sees it.
      command: [/shared/apps/sluice/bin/sluice]
      resources:
        requests: {cpu: 1, memory: 1Gi}
