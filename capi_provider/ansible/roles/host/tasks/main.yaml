# All values are base64, so nothing that a user wrote is ever read as a template.
- name: Run the agent
  sluice_agent:
    python: "{{ sluice_python }}"
    program: "{{ sluice_program }}"
