"""The infrastructure provider: Hosts, claims, and cloud-config applied over SSH."""
