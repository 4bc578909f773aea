import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.infrastructure import choosing
from sluice.core.control.reconciling import Waiting
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import DOWN, HostPhase
from sluice.core.resources.selectors import Selector
from tests.unit.builders import host, machine

UP = [phase for phase in HostPhase if phase not in DOWN]
CLAIM = {"id": "0123456789", "machine": "other"}
MOVE = {"id": "0123456789", "to": "gpu", "committed": True}


def choose(hosts, chooser=None, others=(), site=None):
    chooser = chooser or machine()
    return choosing.Pool(hosts, [chooser, *others]).choose(chooser, site).metadata.name


@given(st.lists(st.tuples(st.sampled_from(UP), st.booleans(), st.booleans()), max_size=6))
def test_only_an_available_unclaimed_host_is_ever_chosen(states):
    hosts = [host(f"h{n}", p, claim=CLAIM if c else None) for n, (p, c, _) in enumerate(states)]
    others = [machine(f"m{n}", chosen=f"h{n}") for n, state in enumerate(states) if state[2]]
    free = [f"h{n}" for n, state in enumerate(states) if state == ("Available", False, False)]
    if free:
        assert choose(hosts, others=others) == free[0]
    else:
        with pytest.raises(Waiting):
            choose(hosts, others=others)


def test_a_host_whose_spec_changed_since_its_check_is_not_free():
    changed = host("a")
    changed.metadata.generation = 2
    assert not choosing.is_free(changed)


def test_two_hosts_of_one_name_are_never_both_claimed():
    hosts = [host("a", hostname="same", claim=CLAIM), host("b", hostname="same"), host("c")]
    assert choose(hosts) == "c"


def test_the_selector_and_the_site_both_count():
    gpu = {"gpu": "1"}
    hosts = [host("a", labels=gpu), host("b", site="x"), host("c", labels=gpu, site="x")]
    chooser = machine(selector={"matchLabels": gpu})
    assert choose(hosts, chooser, site="x") == "c"
    with pytest.raises(Waiting, match="No Host in site y"):
        choose(hosts, chooser, site="y")


def test_a_moving_host_goes_to_its_group_and_to_no_other():
    hosts = [host("a"), host("b", move=MOVE)]
    assert choose(hosts, machine(group="gpu")) == "b"
    with pytest.raises(Waiting, match="1 moving elsewhere"):
        choose(hosts[1:], machine(group="cpu"))


def test_a_machine_waits_for_the_moving_host_unless_its_group_needs_more():
    hosts = [host("a"), host("b", "Cleaning", claim=CLAIM, move=MOVE)]
    with pytest.raises(Waiting, match="Waiting for b"):
        choose(hosts, machine(group="gpu"))
    assert choose(hosts, machine(group="gpu"), [machine("second", "gpu")]) == "a"


def test_a_control_plane_that_waits_gets_the_next_free_host():
    controller, worker = machine("controller", starved_controller=True), machine()
    with pytest.raises(Waiting, match="kept for a control plane"):
        choose([host("a")], worker, [controller])
    assert choose([host("a")], controller, [worker]) == "a"


@pytest.mark.parametrize(
    ("operator", "matches"),
    [("In", "a"), ("NotIn", "b-"), ("Exists", "ab"), ("DoesNotExist", "-")],
)
def test_selector_operators(operator, matches):
    rule = {"key": "k", "operator": operator, "values": ["a"]}
    selector = Selector.model_validate({"matchExpressions": [rule]})
    assert "".join(v for v in "ab-" if selector.matches({} if v == "-" else {"k": v})) == matches


@pytest.mark.parametrize(
    "text",
    ["ssh-ed25519 AAAA root@h\r\n", "\ufeffssh-ed25519  AAAA", "h,10.0.0.1 ssh-ed25519 AAAA"],
)
def test_a_host_key_is_read_from_any_line_that_people_copy(text):
    assert ssh.parse_host_key(text) == "ssh-ed25519 AAAA"


def test_a_fingerprint_is_not_a_host_key():
    with pytest.raises(SshError, match="not a public key"):
        ssh.parse_host_key("SHA256:bamSQ2a7E2ofVtbPXX9jW3RvcMfJ")


def asleep(name, phase="Off", online=False):
    return host(name, phase, power={"address": "ipmi://bmc", "online": online})


def test_a_free_host_comes_before_one_that_boots_and_that_before_one_to_wake():
    hosts = [asleep("a", "SetAside"), asleep("b"), asleep("c", "PoweringOn", True), host("d")]
    assert [choose(hosts[:count]) for count in (4, 3, 2)] == ["d", "c", "b"]
    with pytest.raises(Waiting, match="1 claimed, 1 set aside"):
        choose(hosts[:2], others=[machine("other", chosen="b")])


def test_a_host_is_not_free_from_the_moment_that_it_should_be_off():
    assert not choosing.is_free(asleep("a", "Available"))
    assert choose([asleep("a", "Available"), host("b")]) == "b"
