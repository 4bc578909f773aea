# A TOSCA template: a Slurm cluster on EC2. Try `sluice import` on it, with `--input workers=20`.
tosca_definitions_version: tosca_simple_yaml_1_0

imports:
  - custom_types: https://types.example.org/custom_types.yaml

topology_template:
  inputs:
    workers:
      type: integer
      default: 8
      constraints:
        - in_range: [1, 100]
    image:
      type: string
      default: aws://eu-west-1/ami-0123456789abcdef0

  node_templates:
    slurmctld:
      type: tosca.nodes.indigo.LRMS.FrontEnd.Slurm
      properties:
        database_password: never-printed
      requirements:
        - host: head

    slurmd:
      type: tosca.nodes.indigo.LRMS.WorkerNode.Slurm
      capabilities:
        wn:
          properties:
            min_instances: 0
            max_instances: {get_input: workers}
      requirements:
        - host: compute

    head:
      type: tosca.nodes.indigo.Compute
      capabilities:
        host:
          properties:
            instance_type: t3.medium
        os:
          properties:
            image: {get_input: image}

    compute:
      type: tosca.nodes.indigo.Compute
      capabilities:
        host:
          properties:
            num_cpus: 4
            mem_size: 16 GB
            disk_size: 40 GiB
        os:
          properties:
            image: {get_input: image}
            distribution: debian

  outputs:
    address:
      value: {get_attribute: [head, public_address, 0]}
