"""What systemd runs on a controller before each start of a daemon, whoever asked for that start."""
