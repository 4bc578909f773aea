# Work that outlasts its time limit: it saves on SIGTERM, and the next pod goes on from there.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  annotations:
    slurm.sluice.dev/time: "1"   # minutes
spec:
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      runtimeClassName: slurm
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      volumes:
        - {name: checkpoints, hostPath: {path: /shared/checkpoints}}
      containers:
        - name: main
          image: lab.test/python:3
          volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
          command: [python3, -u, -c]
          args:
            - |
              import pathlib, signal, sys, time
              saved, stopping = pathlib.Path("/checkpoints/step"), []
              signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
              step = int(saved.read_text()) if saved.exists() else 0
              print("resuming at step", step)
              while step < 40:
                  time.sleep(1)
                  step += 1
                  if stopping:
                      saved.write_text(str(step))
                      sys.exit(f"saved step {step}")
