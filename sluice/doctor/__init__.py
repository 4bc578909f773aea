"""Checks every link of an installation, changing nothing, and says how to mend each.

Each check yields findings. They follow the path of work: the CRDs and processes, then the clusters
and sites, then the machines.
"""
