"""The infrastructure provider: claims, and cloud-config applied over SSH.

A SluiceMachine records the Host that it has chosen, and then takes the claim with a version check,
so no Host has two. Its cloud-config is checked here, and carried out by the agent on the host.
"""
