"""What a container is given: its variables, volumes, GPUs, address and rank."""
