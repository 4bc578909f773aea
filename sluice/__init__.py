"""What all parts share: resource models, well-known names, the API client, the control loop."""
