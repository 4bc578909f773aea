"""The program that keeps one host's tunnels. It runs there, on Python 3.9 and no libraries."""
