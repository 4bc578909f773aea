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
  # Only for mirrors of Slurm's own jobs.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  # For DaemonSets' pods, on virtual Nodes that have no room for them, and for pods with a hostPort.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # Not a Role, as clusterctl would move that out of kube-node-lease. `delete` is for a new owner.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch, delete]
  # What pods refer to. Each is read by name, so none needs to be listed.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get]
  # It makes volumes for the claims of its own StorageClasses.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  # It installs its webhook, which the RuntimeClass owns. Only who may delete can name an owner.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [namespaces.sluice.dev]
    verbs: [create, patch, delete]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    resourceNames: [slurm]
    verbs: [get]
  # And the policy on who may name an account.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [accounts.sluice.dev]
    verbs: [get, create, patch]
  # A pod's owners, whose annotations and deadline count for it too.
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  # These say where a pod's connections go, and whether they may.
  - apiGroups: [""]
    resources: [services, namespaces]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Under one, annotations may not size a job.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # Its UID tells this cluster's jobs from those of another that uses the same bridge.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The kubelet port gets its certificate, and checks its callers, as a real kubelet does.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
  # It approves that itself. The policy in approval.yaml confines this to its own address.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
# It makes the keys of the pods' network.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sluice-network-keys
  namespace: sluice-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-network-keys
  namespace: sluice-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sluice-network-keys}
subjects:
  - {kind: ServiceAccount, name: sluice-vkubelet, namespace: sluice-system}
