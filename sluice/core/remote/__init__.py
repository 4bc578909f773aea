"""Runs Python programs on other machines, over SSH.

`logins` logs in, through jump hosts if need be, and verifies each host key. `programs` starts a
program in a login, always with a deadline, and reads a bounded amount of its output. `ssh` does
both for a Host, as root, and `agents` makes the program that hands a request to `sluice.agent`.
All of that blocks, so each kind of work waits for it in `workers` of its own.
"""
