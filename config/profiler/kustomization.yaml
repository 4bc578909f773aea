# For Nodes that are not Hosts of a pool. docs/profiles.md says how to apply it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access.yaml
  - daemonset.yaml
