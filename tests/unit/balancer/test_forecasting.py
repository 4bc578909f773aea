import dataclasses
import math

import pytest

from balancer import forecasting
from balancer.deciding import decide
from balancer.model import History
from tests.unit.balancer.small_pools import jobs, moved, off, pool, said, serving, work
from tests.unit.balancer.strategies import NOW

HOUR = 3600
RESTLESS = (2.0, 3.0) * 4 + (2.0,)
# It is the quiet of the night: pods fill two hosts, and in six hours they will fill six.
NIGHT = History(NOW, RESTLESS, (2.0,) * 6 + (6.0,) * 6 + (2.0,) * 13, 6)


def site(*waiting, history=NIGHT, workers=6, limit=HOUR, idle=0):
    """Twelve hosts, of which two have pods, and Slurm's are busy but for `idle`."""
    hosts = [serving(f"w{index}", "web", 8 * (index < 2)) for index in range(workers)]
    for index in range(12 - workers):
        busy = {"cpus": 8, "free_at": NOW + limit + index} if index >= idle else {}
        hosts.append(serving(f"n{index}", "batch", **busy))
    found = pool(hosts, *waiting, batch={"maximum": 12}, web={"maximum": 12})
    return dataclasses.replace(found, history={"web": history})


def test_short_jobs_borrow_the_workers_that_pods_need_only_later():
    assert len(moved(site(*jobs(9, duration=HOUR)))) == 4


@pytest.mark.parametrize("limit", [24 * HOUR, math.inf])
def test_long_jobs_do_not_get_the_workers_that_pods_will_need_meanwhile(limit):
    snapshot = site(*jobs(9, duration=limit), limit=limit)
    assert moved(snapshot) == []
    assert "4 needed for the pods that web expects" in said(snapshot)


def test_hosts_that_are_off_are_kept_for_the_pods_without_being_woken():
    snapshot = site(*jobs(9), limit=math.inf)
    hosts = [off(h.name) if h.group == "web" and not h.jobs else h for h in snapshot.hosts]
    snapshot = dataclasses.replace(snapshot, hosts=hosts)
    assert moved(snapshot) == []
    assert "4 needed for the pods that web expects" in said(snapshot)


def test_a_groups_min_comes_before_a_forecast():
    snapshot = site(limit=math.inf)
    groups = [dataclasses.replace(snapshot.groups[0], minimum=7), snapshot.groups[1]]
    assert [to for _, to in moved(dataclasses.replace(snapshot, groups=groups))] == ["batch"]


def test_a_job_that_needs_most_of_the_pool_is_not_starved_by_the_forecast():
    snapshot = site(work("job 1", "batch", tasks=9, duration=24 * HOUR), limit=24 * HOUR)
    assert [to for _, to in moved(snapshot)] == ["batch"] * 3


def test_nodes_are_drained_ahead_when_their_jobs_could_outlast_the_night():
    assert moved(site(workers=4, limit=HOUR)) == []
    first, second = decide(site(workers=4, limit=7 * HOUR)).actions
    assert [(a.host, a.to, a.reason) for a in (first, second)] == [
        ("n0", "web", "Forecast"),
        ("n1", "web", "Forecast"),
    ]
    assert first.message.endswith("fill 2.0 Hosts, and may need 6 before Slurm's jobs have ended.")


def test_nodes_that_slurm_does_not_use_go_back_up_to_the_days_height():
    assert moved(site(workers=3, idle=5)) == [(f"n{index}", "web") for index in range(3)]
    assert moved(site(*jobs(5), workers=3, idle=5)) == []


def test_the_first_size_stands_for_a_day_that_has_not_been_seen():
    young = History(NOW, RESTLESS, (2.0, 2.0), 5)
    assert len(moved(site(*jobs(9), history=young, limit=math.inf))) == 1


def test_steady_demand_keeps_no_spare_room_whatever_it_once_was():
    shrunk = History(NOW, (6.0,) * 17 + (2.0,), (6.0,) * 48 + (2.0,), 6)
    assert len(moved(site(*jobs(9), history=shrunk, limit=math.inf))) == 4


def test_empty_workers_are_gathered_for_a_wide_job_only_where_pods_come_and_go():
    wide = work("job 1", "batch", tasks=6, duration=HOUR)
    assert len(moved(site(wide))) == 4
    assert moved(site(wide, history=History(NOW, (2.0,) * 9, (2.0,) * 25, 6))) == []


def test_new_pods_are_steered_away_from_the_emptiest_workers_and_two_stay_open():
    def avoided(*cpus, tainted=()):
        hosts = [serving(f"w{i}", "web", c, avoided=i in tainted) for i, c in enumerate(cpus)]
        return sorted(decide(forecasting.recorded(pool(hosts))).avoided)

    assert avoided(8, 1, 4, 0, 3) == ["w1", "w3"]
    assert avoided(0, 0, 0) == ["w0"]
    assert avoided(8, 8, 7) == []
    # One small pod more or less does not move a taint.
    assert avoided(4, 2, 1, tainted=[1]) == ["w1"]


def test_a_history_stays_small_keeps_its_hours_over_a_gap_and_restarts_after_a_day():
    snapshot = pool([serving("w0", "web", 4), serving("w1", "web")])

    def after(seconds):
        return forecasting.recorded(dataclasses.replace(snapshot, now=snapshot.now + seconds))

    snapshot = after(0)
    assert snapshot.history == {"web": History(NOW, (0.5,), (0.5,), 2)}
    assert after(forecasting.PERIOD_SECONDS - 1).history == snapshot.history
    assert len(after(5 * HOUR).history["web"].daily) == 6
    for _ in range(24 * 8):
        snapshot = after(HOUR)
    past = snapshot.history["web"]
    assert (len(past.recent), len(past.daily)) == (18, 7 * 24 + 1)
    assert len(after(25 * HOUR).history["web"].daily) == 1
