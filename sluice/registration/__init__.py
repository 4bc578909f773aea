"""Makes and removes Hosts for the `sluice host` commands. The manager runs none of this."""
