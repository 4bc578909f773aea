"""The pool as a whole: who holds each Host, and moving Hosts between MachineDeployments.

A move is asked for in a Host's spec. The reconciler drains the Host, takes its Machine from one
group, and gives the other group one more. Each step is in the Host's status, so a manager that
restarts carries on.
"""
