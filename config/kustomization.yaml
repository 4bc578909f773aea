apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - admission.yaml
  - crd/bootstrap.cluster.x-k8s.io_slurmconfigs.yaml
  - crd/bootstrap.cluster.x-k8s.io_slurmconfigtemplates.yaml
  - crd/controlplane.cluster.x-k8s.io_slurmcontrolplanes.yaml
  - crd/infrastructure.cluster.x-k8s.io_sluiceclusters.yaml
  - crd/infrastructure.cluster.x-k8s.io_sluicemachines.yaml
  - crd/infrastructure.cluster.x-k8s.io_sluicemachinetemplates.yaml
  - crd/sluice.dev_hosts.yaml
  - crd/sluice.dev_slurmbridges.yaml
  - rbac/manager.yaml
  - rbac/node-access.yaml
  - rbac/vkubelet.yaml
  - runtimeclass.yaml
