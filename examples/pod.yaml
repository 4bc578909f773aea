apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  runtimeClassName: slurm # This line makes the pod a Slurm job.
  restartPolicy: Never
  containers:
    - name: main
      image: lab.test/busybox:1
      command: [sh, -c, 'echo "$GREETING from a container in a Slurm job"']
      env:
        - {name: GREETING, value: Hello}
      resources:
        requests: {cpu: "1", memory: 128Mi}
