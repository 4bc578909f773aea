"""The pool as a whole: who holds each Host, and moving Hosts between MachineDeployments."""
