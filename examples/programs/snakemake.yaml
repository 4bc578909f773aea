# Snakemake runs as a Job, and makes one more for each step. They share the volume `results`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: snakemake
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: snakemake
rules:
  - apiGroups: [batch]
    resources: [jobs, jobs/status]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [pods, pods/log]
    verbs: [get, list, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: snakemake
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: snakemake}
subjects:
  - {kind: ServiceAccount, name: snakemake}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: results
spec:
  storageClassName: sluice-shared
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: snakemake
data:
  Snakefile: |
    rule total:
        input: expand("numbers/{n}.txt", n=[100, 1000])
        output: "total.txt"
        shell: "cat {input} | awk '{{sum += $1}} END {{print sum}}' >{output}"

    rule numbers:
        output: "numbers/{n}.txt"
        shell: "seq {wildcards.n} >{output}"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: snakemake
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: snakemake
      restartPolicy: Never
      containers:
        - name: snakemake
          image: lab.test/snakemake:9.27.2
          workingDir: /workflow
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          command: [sh, -ec]
          args:
            - |
              cp /config/Snakefile .
              snakemake --executor kubernetes --jobs 2 --seconds-between-status-checks 2 \
                --container-image lab.test/snakemake:9.27.2 \
                --kubernetes-namespace "$NAMESPACE" --kubernetes-omit-job-cleanup \
                --kubernetes-persistent-volumes results:/results \
                --default-storage-provider fs --default-storage-prefix /results
              cat /results/total.txt
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: results, mountPath: /results}
      volumes:
        - name: config
          configMap: {name: snakemake}
        - name: results
          persistentVolumeClaim: {claimName: results}
