apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-manager
  namespace: sluice-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-manager}
subjects:
  - {kind: ServiceAccount, name: sluice-manager, namespace: sluice-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-manager
rules:
  - apiGroups: [sluice.dev]
    resources: [hosts, hosts/status, balancers, balancers/status]
    verbs: [get, list, watch, patch]
  - apiGroups: [sluice.dev]
    resources: [sites, sites/status, hostleases, hostleases/status]
    verbs: [get, list, watch, patch]
  # A Site's machines come and go as Hosts.
  - apiGroups: [sluice.dev]
    resources: [hosts]
    verbs: [create, delete]
  - apiGroups: [sluice.dev]
    resources: [slurmbridges]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups:
      - infrastructure.cluster.x-k8s.io
      - bootstrap.cluster.x-k8s.io
      - controlplane.cluster.x-k8s.io
    resources:
      - sluiceclusters
      - sluiceclusters/status
      - sluicemachines
      - sluicemachines/status
      - sluicemachinetemplates
      - sluicemachinetemplates/status
      - sluiceremediations
      - sluiceremediations/status
      - slurmconfigs
      - slurmconfigs/status
      - slurmconfigtemplates
      - slurmcontrolplanes
      - slurmcontrolplanes/status
    verbs: [get, list, watch, patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [slurmconfigs]
    verbs: [create]
  # A Balancer reads the labels and taints that a group's Nodes will have.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [kubeadmconfigtemplates]
    verbs: [list]
  # A control plane may clone any infrastructure provider's template, and labels it for a move.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get, create, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedrainrules]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [get, list, watch, patch]
  # To see which virtual Nodes are cordoned.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines, machines/status]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # Where OwnerReferencesPermissionEnforcement is on, it takes `delete` to change an owner.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [sluice-node-access]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [sluice-node-access]
    verbs: [create]
  # It installs these itself, so that an upgrade never removes them.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [host-requests.sluice.dev, initial-replicas.sluice.dev, node-access.sluice.dev]
    verbs: [create, patch]
  # The metrics port checks its callers.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
