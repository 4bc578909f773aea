# For people who only look, as in the dashboard. A RoleBinding in the pool's namespace shows the
# pool, and one in their own shows their work. A ClusterRoleBinding shows every pod and its log.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-viewer
rules:
  - apiGroups: [sluice.dev]
    resources: [hosts, balancers, sites, slurmbridges, hostleases]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines, machinedeployments]
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [sluicemachinetemplates]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events, nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
