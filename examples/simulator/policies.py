"""Try them with --policy examples/simulator/policies.py:emptiest, or :widest_first."""


def emptiest(pod, candidates):
    return max(candidates, key=lambda free: free.cpu / free.node.cpu)


def widest_first(job):
    return -job.tasks * job.cpu
