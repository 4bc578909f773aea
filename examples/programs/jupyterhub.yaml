# The hub stays on a kubelet, as it may create pods. The Secret `hub` holds an API token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hub
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hub
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims, secrets, services]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
  - apiGroups: [sluice.dev]
    resources: [accounts]
    resourceNames: [lab1, lab2]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hub
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hub}
subjects:
  - {kind: ServiceAccount, name: hub}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hub
data:
  jupyterhub_config.py: |
    import os

    ACCOUNTS = {"ada": "lab1", "ben": "lab2"}

    def as_own_account(spawner):
        account = {"sluice.dev/account": ACCOUNTS[spawner.user.name]}
        spawner.extra_annotations = spawner.storage_extra_annotations = account

    c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
    c.KubeSpawner.pre_spawn_hook = as_own_account
    c.KubeSpawner.image = "lab.test/jupyterhub:6.1.1"
    c.KubeSpawner.cmd = ["jupyterhub-singleuser"]
    c.KubeSpawner.uid = c.KubeSpawner.fs_gid = 1000
    c.KubeSpawner.working_dir = "/home/jovyan"
    c.KubeSpawner.mem_limit = "1G"
    # This includes the wait in Slurm's queue.
    c.KubeSpawner.start_timeout = 3600
    c.KubeSpawner.http_timeout = 120

    c.KubeSpawner.storage_pvc_ensure = True
    c.KubeSpawner.storage_class = "sluice-shared"
    c.KubeSpawner.storage_capacity = "1Gi"
    c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}]
    c.KubeSpawner.volume_mounts = [{"name": "home", "mountPath": "/home/jovyan"}]

    c.JupyterHub.hub_bind_url = "http://0.0.0.0:8081"
    c.JupyterHub.hub_connect_url = "http://hub:8081"
    # Put your site's authenticator here. With this one, only the token below gets in.
    c.JupyterHub.authenticator_class = "null"
    c.Authenticator.allowed_users = set(ACCOUNTS)
    c.JupyterHub.services = [{"name": "client", "api_token": os.environ["CLIENT_TOKEN"]}]
    scopes = ["servers", "access:servers", "read:users"]
    c.JupyterHub.load_roles = [{"name": "client", "services": ["client"], "scopes": scopes}]
---
apiVersion: v1
kind: Service
metadata:
  name: hub
spec:
  selector: {app: hub}
  ports:
    - {name: proxy, port: 8000}
    - {name: api, port: 8081}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hub
spec:
  selector:
    matchLabels: {app: hub}
  template:
    metadata:
      labels: {app: hub}
    spec:
      serviceAccountName: hub
      containers:
        - name: hub
          image: lab.test/jupyterhub:6.1.1
          command: [jupyterhub, --config=/config/jupyterhub_config.py]
          workingDir: /home/jovyan
          env:
            - name: CLIENT_TOKEN
              valueFrom:
                secretKeyRef: {name: hub, key: token}
          readinessProbe:
            httpGet: {port: 8081, path: /hub/health}
            periodSeconds: 1
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - name: config
          configMap: {name: hub}
