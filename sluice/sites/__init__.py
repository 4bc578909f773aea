"""Sites, and the Hosts that their drivers make."""
