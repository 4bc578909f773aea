apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-vkubelet
  namespace: sluice-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-vkubelet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-vkubelet}
subjects:
  - {kind: ServiceAccount, name: sluice-vkubelet, namespace: sluice-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-vkubelet
rules:
  - apiGroups: [sluice.dev]
    resources: [slurmbridges, slurmbridges/status]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes, nodes/status]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods, pods/status]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Its UID tells this cluster's jobs from those of another that uses the same bridge.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The kubelet port checks its callers as a real kubelet does.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
