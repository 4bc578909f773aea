# For people who add and remove Hosts. Bind it with a RoleBinding in the pool's namespace. They can
# read its SSH keys, and so are root on its hosts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-host-admin
rules:
  # A Role can grant only what its author holds, so this includes all that an invitation gets.
  - apiGroups: [sluice.dev]
    resources: [hosts, hostrequests]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [sluice.dev]
    resources: [hostrequests/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [secrets, serviceaccounts]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, create, delete]
