"""One exchange with a BMC. It reads a request and prints the reply, both as JSON."""

import json
import re
import sys
from typing import Any

from pyghmi import exceptions
from pyghmi.ipmi import command

# Each is a network function and a command.
_CHASSIS_STATUS, _CHASSIS_CONTROL, _SYSTEM_GUID = (0, 0x01), (0, 0x02), (6, 0x37)
_OPERATOR = 3
_LOGIN = re.compile("password|name|privilege|invalid role|integrity c", re.IGNORECASE)


def exchange(session: dict[str, Any], control: int | None) -> dict[str, Any]:
    try:
        bmc = command.Command(**session, privlevel=_OPERATOR, keepalive=False)
    except OSError as error:
        return {"stage": "network", "error": error.strerror}
    except exceptions.PyghmiException as error:
        cause = str(error).replace("None", "no answer")
        return {"stage": "login" if _LOGIN.search(cause) else "network", "error": cause}
    try:
        if control is None:
            reply = bmc.raw_command(*_CHASSIS_STATUS)
        else:
            reply = bmc.raw_command(*_CHASSIS_CONTROL, data=[control])
        if "error" in reply:
            return {"stage": "command", "error": str(reply["error"])}
        if control is not None:
            return {}
        guid = bytes(bmc.raw_command(*_SYSTEM_GUID).get("data", b""))
        return {"on": bool(reply["data"][0] & 1), "guid": guid.hex()}
    finally:
        # A BMC has only a few sessions.
        bmc.ipmi_session.logout()


if __name__ == "__main__":
    print(json.dumps(exchange(**json.load(sys.stdin))), flush=True)
