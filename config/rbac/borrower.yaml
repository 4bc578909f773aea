# For people who lease machines. Bind it with a RoleBinding in a namespace that a Site lends to.
# Those who share a namespace share its quota, and can renew and release each other's leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-borrower
rules:
  - apiGroups: [sluice.dev]
    resources: [hostleases]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
