"""What loads a library, or makes the machine work. Each runs in a child process."""
