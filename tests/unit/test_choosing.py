import pytest
from hypothesis import given
from hypothesis import strategies as st

from capi_provider.infrastructure import choosing, ssh
from sluice.control.reconciling import Waiting
from sluice.resources.hosts import HostPhase
from sluice.resources.selectors import Selector
from tests.unit.builders import host

ANY = choosing.Wish(Selector())
CLAIM = {"id": "0123456789", "machine": "other"}


@given(st.lists(st.tuples(st.sampled_from(HostPhase), st.booleans(), st.booleans()), max_size=6))
def test_only_an_available_unclaimed_host_is_ever_chosen(states):
    hosts = [host(f"h{n}", p, claim=CLAIM if c else None) for n, (p, c, _) in enumerate(states)]
    spoken_for = {f"h{n}" for n, state in enumerate(states) if state[2]}
    free = [f"h{n}" for n, state in enumerate(states) if state == ("Available", False, False)]
    if free:
        assert choosing.choose(hosts, ANY, spoken_for).metadata.name == free[0]
    else:
        with pytest.raises(Waiting):
            choosing.choose(hosts, ANY, spoken_for)


def test_a_host_whose_spec_changed_since_its_check_is_not_free():
    changed = host("a")
    changed.metadata.generation = 2
    assert not choosing.is_free(changed)


def test_two_hosts_of_one_name_are_never_both_claimed():
    hosts = [host("a", hostname="same", claim=CLAIM), host("b", hostname="same"), host("c")]
    assert choosing.choose(hosts, ANY, ()).metadata.name == "c"


def test_the_selector_and_the_site_both_count():
    hosts = [
        host("a", labels={"gpu": "1"}),
        host("b", site="x"),
        host("c", labels={"gpu": "2"}, site="x"),
    ]
    selector = Selector.model_validate({"matchExpressions": [{"key": "gpu", "operator": "Exists"}]})
    assert choosing.choose(hosts, choosing.Wish(selector, "x"), ()).metadata.name == "c"
    with pytest.raises(Waiting, match="No Host in site y"):
        choosing.choose(hosts, choosing.Wish(selector, "y"), ())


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
    with pytest.raises(ssh.SshError, match="not a public key"):
        ssh.parse_host_key("SHA256:bamSQ2a7E2ofVtbPXX9jW3RvcMfJ")
