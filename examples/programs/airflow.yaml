# One run of a DAG whose two tasks are pods. The first hands its result to the second.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: airflow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: airflow
rules:
  - apiGroups: [""]
    resources: [pods, pods/log, pods/exec]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: airflow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: airflow}
subjects:
  - {kind: ServiceAccount, name: airflow}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: airflow
data:
  sums.py: |
    from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
    from airflow.sdk import DAG

    def task(name, script, **options):
        return KubernetesPodOperator(
            task_id=name,
            image="lab.test/busybox:1",
            cmds=["sh", "-ec", script],
            on_finish_action="keep_pod",
            # These include the wait in Slurm's queue.
            startup_timeout_seconds=3600,
            schedule_timeout_seconds=3600,
            **options,
        )

    with DAG("sums"):
        add = "seq 100 | awk '{sum += $1} END {print sum}' >/airflow/xcom/return.json"
        double = "echo twice the sum is $((2 * {{ ti.xcom_pull(task_ids='add') }}))"
        task("add", add, do_xcom_push=True) >> task("double", double)
---
apiVersion: batch/v1
kind: Job
metadata:
  name: airflow
spec:
  backoffLimit: 0
  template:
    metadata:
      # It only waits, so it need not hold a part of a compute node.
      labels: {sluice.dev/slurm: "false"}
    spec:
      serviceAccountName: airflow
      restartPolicy: Never
      containers:
        - name: airflow
          image: lab.test/airflow:3.4.1
          command: [sh, -ec, "airflow db migrate; airflow dags test sums"]
          env:
            - {name: AIRFLOW__CORE__DAGS_FOLDER, value: /dags}
            - {name: AIRFLOW__CORE__LOAD_EXAMPLES, value: "false"}
            # The lab has no Alpine, which would otherwise hold a task's result.
            - name: AIRFLOW_CONN_KUBERNETES_DEFAULT
              value: >-
                {"conn_type": "kubernetes", "extra":
                {"in_cluster": true, "xcom_sidecar_container_image": "lab.test/busybox:1"}}
          volumeMounts:
            - {name: dags, mountPath: /dags/sums.py, subPath: sums.py}
      volumes:
        - name: dags
          configMap: {name: airflow}
