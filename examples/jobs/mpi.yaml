# An MPI all-reduce across two Slurm nodes: one allocation, and a pod for each rank.
apiVersion: batch/v1
kind: Job
metadata:
  name: all-reduce
  annotations:
    sluice.dev/gang: "true"
    sluice.dev/mpi: pmi2
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      runtimeClassName: slurm
      restartPolicy: Never
      containers:
        - name: main
          image: lab.test/mpi:1
          command:
            - python3
            - -c
            - |
              from mpi4py import MPI
              world = MPI.COMM_WORLD
              total = world.allreduce(world.rank + 1)
              print(f"rank {world.rank} of {world.size}: the sum is {total}")
