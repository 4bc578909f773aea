# KubeRay makes a head, two workers and the Service sums-head-svc of this.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: sums
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: head
            image: lab.test/ray:2.61.0
            resources:
              limits: {cpu: 2, memory: 4Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: lab.test/ray:2.61.0
              resources:
                limits: {cpu: 1, memory: 2Gi}
