"""The WireGuard network between Sites."""
