- name: Bootstrap or clean one host
  hosts: all
  gather_facts: false
  roles: [host]
