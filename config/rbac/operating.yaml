# Each process takes its Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sluice-leader-election
  namespace: sluice-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-leader-election
  namespace: sluice-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sluice-leader-election}
subjects:
  - {kind: ServiceAccount, name: sluice-manager, namespace: sluice-system}
  - {kind: ServiceAccount, name: sluice-vkubelet, namespace: sluice-system}
---
# Bind Prometheus's service account to this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
