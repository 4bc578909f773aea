# Kubernetes workers on the same Hosts. They join the lab's own cluster with stock kubeadm.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: cloud
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: SluiceCluster, name: cloud}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: LabControlPlane, name: cloud}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceCluster
metadata:
  name: cloud
spec:
  controlPlaneEndpoint: {host: 10.77.0.1, port: 6443}
---
# For the lab only, whose control plane is running already.
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: LabControlPlane
metadata:
  name: cloud
status:
  initialization: {controlPlaneInitialized: true}
  externalManagedControlPlane: true
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceMachineTemplate
metadata:
  name: cloud-workers
spec:
  template:
    spec:
      hostSelector:
        matchLabels:
          sluice.dev/pool: lab
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: cloud-workers
spec:
  template:
    spec:
      preKubeadmCommands:
        - >-
          command -v containerd || { apt-get update -q &&
          apt-get install -qy --no-install-recommends containerd containernetworking-plugins iptables; }
        - systemctl start containerd
        - SYSTEMCTL_SKIP_SYSV=1 systemctl enable kubelet
      joinConfiguration:
        nodeRegistration:
          # For the lab only: its hosts share one kernel, and may lack its cgroups.
          ignorePreflightErrors: [all]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: cloud-workers
  annotations:
    # Not spec.replicas, which would undo every move each time that this is applied.
    sluice.dev/initial-replicas: "1"
spec:
  clusterName: cloud
  selector:
    matchLabels: {}
  rollout:
    strategy:
      type: RollingUpdate
      rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      clusterName: cloud
      version: v1.34.3
      bootstrap:
        configRef:
          {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: cloud-workers}
      infrastructureRef:
        {apiGroup: infrastructure.cluster.x-k8s.io, kind: SluiceMachineTemplate, name: cloud-workers}
