"""Measures one machine. It runs on hosts, so it needs only Python 3.9's standard library.

A survey runs the `probes`, and the `benchmarks` while the machine is idle. Each round folds a
survey into the profile, from which the estimates, labels and anomalies follow.
"""
