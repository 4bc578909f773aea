# The identity in a Slurm Cluster's kubeconfig: what Cluster API needs to manage virtual Nodes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-node-access
  namespace: sluice-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-node-access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-node-access}
subjects:
  - {kind: ServiceAccount, name: sluice-node-access, namespace: sluice-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-node-access
rules:
  - nonResourceURLs: [/]
    verbs: [get]
  # The manager's admission policy node-access.sluice.dev keeps these writes off real Nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods, namespaces, persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
