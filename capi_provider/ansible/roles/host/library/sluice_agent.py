"""An Ansible module that puts Sluice's agent on the host and hands it one request."""

from __future__ import annotations

import base64
import hashlib
import os
import pathlib
import subprocess
import sys

from ansible.module_utils.basic import AnsibleModule


def main() -> None:
    secret = {"type": "str", "required": True, "no_log": True}
    module = AnsibleModule(argument_spec={"program": secret, "request": secret})
    program = base64.b64decode(module.params["program"])
    folder = pathlib.Path("/run/sluice")
    folder.mkdir(mode=0o700, exist_ok=True)
    # Named by content, so that a bootstrap under way keeps the version that it started with.
    path = folder / f"agent-{hashlib.sha256(program).hexdigest()[:16]}.pyz"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(program)
        draft.replace(path)
    request = base64.b64decode(module.params["request"])
    done = subprocess.run([sys.executable, "-I", str(path)], input=request, capture_output=True)
    if done.returncode:
        module.fail_json(msg=done.stderr.decode(errors="replace").strip()[-800:])
    module.exit_json(changed=True, reply=base64.b64encode(done.stdout).decode())


if __name__ == "__main__":
    main()
