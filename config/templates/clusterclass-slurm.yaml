# Each variable is the whole spec of one template, so the class hides no setting, and that kind's
# own schema checks it. The control plane may override `hosts`, and a group `hosts` and `node`.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: slurm
spec:
  infrastructure:
    templateRef:
      {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: SluiceClusterTemplate, name: slurm}
    naming: {template: "{{ .cluster.name }}"}
  controlPlane:
    templateRef:
      {apiVersion: controlplane.cluster.x-k8s.io/v1alpha1, kind: SlurmControlPlaneTemplate, name: slurm}
    machineInfrastructure:
      templateRef:
        {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: SluiceMachineTemplate, name: slurm}
    naming: {template: "{{ .cluster.name }}"}
  workers:
    machineDeployments:
      - class: node
        bootstrap:
          templateRef:
            {apiVersion: bootstrap.cluster.x-k8s.io/v1alpha1, kind: SlurmConfigTemplate, name: slurm}
        infrastructure:
          templateRef:
            {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: SluiceMachineTemplate, name: slurm}
        naming: {template: "{{ .cluster.name }}-{{ .machineDeployment.topologyName }}"}
        rollout:
          strategy:
            type: RollingUpdate
            # The default, a surge of one, would wait for ever in a pool with no free Host.
            rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  variables:
    - name: slurm
      required: true
      schema:
        openAPIV3Schema:
          description: See `kubectl explain slurmcontrolplanetemplate.spec.template.spec`.
          type: object
          x-kubernetes-preserve-unknown-fields: true
          default: {}
    - name: hosts
      required: true
      schema:
        openAPIV3Schema:
          description: See `kubectl explain sluicemachinetemplate.spec.template.spec`.
          type: object
          x-kubernetes-preserve-unknown-fields: true
          default: {}
    - name: node
      required: true
      schema:
        openAPIV3Schema:
          description: See `kubectl explain slurmconfigtemplate.spec.template.spec`.
          type: object
          x-kubernetes-preserve-unknown-fields: true
          default: {}
  patches:
    - name: specs
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
            kind: SlurmControlPlaneTemplate
            matchResources: {controlPlane: true}
          jsonPatches:
            - {op: add, path: /spec/template/spec, valueFrom: {variable: slurm}}
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: SluiceMachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass: {names: [node]}
          jsonPatches:
            - {op: add, path: /spec/template/spec, valueFrom: {variable: hosts}}
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1alpha1
            kind: SlurmConfigTemplate
            matchResources:
              machineDeploymentClass: {names: [node]}
          jsonPatches:
            - {op: add, path: /spec/template/spec, valueFrom: {variable: node}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceClusterTemplate
metadata:
  name: slurm
spec:
  template:
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: SlurmControlPlaneTemplate
metadata:
  name: slurm
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SluiceMachineTemplate
metadata:
  name: slurm
spec:
  template:
    spec: {}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha1
kind: SlurmConfigTemplate
metadata:
  name: slurm
spec:
  template:
    spec: {}
