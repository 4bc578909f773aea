"""Which of a container's calls about addresses are stopped, and which fail.

It is no boundary of security: the directory decides what a pod may reach in the cluster.
"""

from __future__ import annotations

import errno
import socket

from slurm_bridge.runner import seccomp
from slurm_bridge.runner.bpf import IF_ANY, IF_EQUAL
from slurm_bridge.runner.seccomp import ALLOW, STOP, argument, fail

SERVING = ("bind", "listen")
_STOPPED = ("connect", "getsockname", "getpeername", "epoll_create1", "epoll_create")
_MULTIPATH_TCP = 262


def rules(*, own_network: bool) -> seccomp.Rules:
    # TCP Fast Open, Multipath TCP and io_uring would pass unseen. Programs do without them.
    no_fast_open = [(IF_ANY, 0, 1, socket.MSG_FASTOPEN), fail(errno.EOPNOTSUPP)]
    no_multipath = [(IF_EQUAL, 0, 1, _MULTIPATH_TCP), fail(errno.EPROTONOSUPPORT)]
    addressed = [argument(4), (IF_EQUAL, 0, 2, 0), argument(4, 1), (IF_EQUAL, 1, 0, 0), STOP]
    found = {name: [STOP] for name in _STOPPED}
    found["socket"] = [argument(2), *no_multipath, ALLOW]
    found["sendmsg"] = [argument(2), *no_fast_open, ALLOW]
    found["sendto"] = [argument(3), *no_fast_open, *(() if own_network else addressed), ALLOW]
    if own_network:
        return found | {"io_uring_setup": [fail(errno.ENOSYS)]}
    return found | {name: [STOP] for name in SERVING}
