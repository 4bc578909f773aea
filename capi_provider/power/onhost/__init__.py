"""What runs on a machine before it is shut down, on its own Python 3.9 or later."""
