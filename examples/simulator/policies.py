"""Try them as --policy examples/simulator/policies.py:emptiest. See docs/simulator-policies.md."""


def emptiest(pod, candidates):
    return max(candidates, key=lambda free: free.cpu / free.node.cpu)


def widest_first(job):
    return -job.tasks * job.cpu


def overdue(job, now):
    return (job.submit - now) / job.estimate


def light_users_first(job, queue):
    return sum(other.user == job.user for other in queue)
