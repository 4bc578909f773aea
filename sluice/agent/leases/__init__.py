"""What runs on a lent machine, as root, on its own Python 3.9 or later."""
