# Makes the lab's own Kubernetes the Cluster `cloud`, which kubeadm can join workers to.
# Cluster API needs a control plane object, so a lab-only kind says that one is running.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: labcontrolplanes.controlplane.cluster.x-k8s.io
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
spec:
  group: controlplane.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: LabControlPlane, plural: labcontrolplanes}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-control-plane}
rules:
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [labcontrolplanes]
    verbs: [get, list, watch]
---
# The kubeadm bootstrap provider reads the control plane's version.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-control-plane}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-control-plane}
subjects:
  - {kind: Group, name: "system:serviceaccounts:capi-kubeadm-bootstrap-system"}
---
# The rest is what `kubeadm init` would have made.
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeadm-config, namespace: kube-system}
data:
  ClusterConfiguration: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    kubernetesVersion: v1.34.3
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubelet-config, namespace: kube-system}
data:
  kubelet: |
    apiVersion: kubelet.config.k8s.io/v1beta1
    kind: KubeletConfiguration
    authentication:
      x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
    tlsCertFile: /etc/ssl/kubelet.pem
    tlsPrivateKeyFile: /etc/ssl/kubelet.pem
    maxPods: 200
    clusterDNS: [10.96.0.10]
    clusterDomain: cluster.local
    cgroupDriver: cgroupfs
    cgroupsPerQOS: false
    enforceNodeAllocatable: [none]
    failSwapOn: false
    oomScoreAdj: 0
    featureGates: {KubeletInUserNamespace: true}
    makeIPTablesUtilChains: false
    resolvConf: ""
    # The hosts share one disk, which may be full of other things.
    evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
    imageGCHighThresholdPercent: 100
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lab-join}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubeadm-config, kubelet-config, kube-proxy]
    verbs: [get]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests, certificatesigningrequests/nodeclient]
    verbs: [create, get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lab-join}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lab-join}
subjects:
  - {kind: Group, name: "system:bootstrappers:kubeadm:default-node-token"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cluster-info, namespace: kube-public}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cluster-info, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cluster-info}
subjects:
  - {kind: User, name: "system:anonymous"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - apiGroups: ["", discovery.k8s.io]
    resources: [endpoints, endpointslices, services, pods, namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects:
  - {kind: User, name: coredns}
