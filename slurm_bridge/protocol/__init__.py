"""Version 1 of the gRPC API, its client, and the names and ports that both ends know."""
