"""Switches Hosts off and on, and reboots the unhealthy ones.

The life cycle sees every machine through the `interface`. `switching` implements it for metal: it
shuts down by SSH (`shells`), and switches on through `bmcs`, which checks a BMC's `identity` before
each command to one of the `drivers`. The manager passes in the implementation for virtual machines.
"""
