"""The rules by which a container's ids change, against this machine's kernel. It needs root."""

import errno
import json
import os

from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_bridge.runner.users import credentials
from slurm_bridge.runner.users.credentials import Credentials, Ids

COUNTS = {"": 1, "re": 2, "res": 3}
IDS = st.sampled_from([-1, 0, 0, 60001, 60002])
CALLS = st.tuples(st.sampled_from(sorted(credentials.CALLS)), st.tuples(IDS, IDS, IDS))


def in_kernel(calls):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setresgid(0, 0, 0)
            seen = []
            for name, asked in calls:
                try:
                    getattr(os, name)(*asked[: COUNTS[name[3:-3]]])
                    seen.append([os.getresuid(), os.getresgid()])
                except OSError as error:
                    seen.append(errno.errorcode[error.errno])
            os.write(writing, json.dumps(seen).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as file:  # noqa: PTH123
        return json.load(file)


@given(st.lists(CALLS, min_size=1, max_size=8))
@settings(max_examples=300, deadline=None, derandomize=True)
def test_each_call_ends_as_it_does_for_the_real_root(calls):
    state, seen = Credentials(Ids(0, 0, 0), Ids(0, 0, 0), ()), []
    for name, asked in calls:
        try:
            state = state.after(
                name, [x & credentials.UNCHANGED for x in asked], ["SETUID", "SETGID"]
            )
            seen.append([list(state.uids), list(state.gids)])
        except OSError as error:
            seen.append(errno.errorcode[error.errno])
    assert seen == in_kernel(calls)
