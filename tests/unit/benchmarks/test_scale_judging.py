"""The scale benchmark must notice what it is there to notice."""

import json

from benchmarks.scale import pods, targets
from tests.simulated import audit


def logged(tmp_path, *requests):
    with (tmp_path / "audit.log").open("w") as log:
        for second, verb, resource, name in requests:
            kind, _, part = resource.partition("/")
            event = {
                "requestReceivedTimestamp": f"2026-01-01T00:00:{second:02}.000000Z",
                "user": {"username": "system:serviceaccount:sluice-system:sluice-vkubelet"},
                "verb": verb,
                "objectRef": {"resource": kind, "subresource": part, "name": name},
            }
            print(json.dumps(event), file=log)
        log.write('{"half": "a li')
    return audit.Log(tmp_path / "audit.log").since(0)


def test_a_write_on_what_has_not_changed_is_needless_and_so_is_a_second_token(tmp_path):
    requests = logged(
        tmp_path,
        (0, "patch", "leases", "n1"),
        (1, "get", "pods", "same"),
        (2, "patch", "pods/status", "changed"),
        (3, "create", "events", "changed.0a"),
        (4, "create", "events", "same.0a"),
        (5, "create", "serviceaccounts/token", "default"),
        (6, "create", "serviceaccounts/token", "default"),
        (45, "patch", "leases", "n1"),
    )
    assert audit.tally(pods._needless(audit.writes(requests), {"changed"})) == {
        "sluice-vkubelet create events": 1,
        "sluice-vkubelet create serviceaccounts/token": 1,
    }
    assert audit.longest_lease_gap(requests) == 45


def test_each_target_of_the_machines_can_be_missed():
    def missed(**changes):
        tenth = {"seconds": 10, "cpu seconds": {"manager": 1}, "megabytes": 100, "rest writes": {}}
        whole = tenth | {"seconds": 60} | changes
        rows = targets.of_machines(tenth, whole, {"seconds": 5}, {"seconds": 40})
        return [row.measure for row in rows if not row.met]

    assert missed() == []
    assert missed(seconds=61) == ["Ratio"]
    assert missed(seconds=101) == ["Until all are Ready, s", "Ratio"]
    assert missed(megabytes=1001) == ["Its peak memory, MB"]
    assert missed(**{"rest writes": {"any": 1}}) == ["Writes at rest, other than Leases"]
