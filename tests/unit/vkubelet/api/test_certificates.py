"""A certificate that is not signed says why."""

import pytest

from vkubelet.api.certificates import Certificates, Listener


@pytest.mark.parametrize(
    ("types", "said"),
    [
        (["Denied"], "is Denied (why)"),
        (["Approved", "Failed"], "is Failed (why)"),
        (["Approved"], "does not sign"),
    ],
)
async def test_a_request_that_was_decided_is_not_approved_again(types, said):
    request = {"status": {"conditions": [{"type": name, "message": "why"} for name in types]}}
    assert said in await Certificates(None, Listener("127.0.0.1", 0))._approve(request)
