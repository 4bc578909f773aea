"""Opens firewalld for a claim, in a way that cleaning can undo."""

from __future__ import annotations

import pathlib
import re
import shutil
from collections.abc import Iterable

from sluice.agent import system, undo_scripts

ZONES = pathlib.Path("/etc/firewalld/zones")

# It puts Sluice's rules after the admin's, and tells them apart.
_PRIORITY = 'priority="26817"'
_CLOSE = f"""\
zone=$1 file=$2 kept=$3 untouched=
if cmp -s "$file" "$kept/after"; then untouched=yes; fi
close() {{
  where=$1
  shift
  rules=$("$@" --zone="$zone" --list-rich-rules) || [ $? = 112 ]  # The zone is gone.
  ours=$(echo "$rules" | grep -F '{_PRIORITY}') || return 0
  echo "$ours" | sed 's/^/--remove-rich-rule=/' | xargs -d '\\n' "$@" --zone="$zone" >/dev/null
  echo "Removed Sluice's rules from firewalld's $where zone $zone"
}}
if systemctl is-active --quiet firewalld; then
  close permanent firewall-cmd --permanent
  close running firewall-cmd
elif command -v firewall-offline-cmd >/dev/null; then
  close permanent firewall-offline-cmd
fi
# firewalld writes the file anew, without the admin's comments, and leaves a backup.
for item in ${{untouched:+"$file.old" "$file"}}; do
  if [ -e "$kept/${{item##*/}}" ]; then cp -p "$kept/${{item##*/}}" "$item"; else rm -f "$item"; fi
done
"""


def is_running() -> bool:
    return not system.run("systemctl", "is-active", "--quiet", "firewalld").returncode


def accept(matches: Iterable[str], copies: pathlib.Path) -> None:
    """Add a rich rule for each, both running and permanent: a reload would drop the admin's
    running rules. `copies` is a folder of the claim's, for the zones' files as they were."""
    options = [f"--add-rich-rule=rule {_PRIORITY} {match} accept" for match in matches]
    for zone in _zones():
        file, kept = ZONES / f"{zone}.xml", copies / "firewalld" / zone
        kept.mkdir(parents=True, exist_ok=True)
        for earlier in ZONES.glob(f"{zone}.xml*"):
            shutil.copy2(earlier, kept)
        undo_scripts.arrange("firewalld", _CLOSE, zone, file, kept)
        system.require("firewall-cmd", f"--zone={zone}", "--permanent", *options)
        shutil.copy(file, kept / "after")
        system.require("firewall-cmd", f"--zone={zone}", *options)


def _zones() -> list[str]:
    """Those that the cluster's traffic may arrive in, but not an admin's list of the unwanted."""
    active = re.findall(
        r"^(\S+).*\n( +interfaces)?", system.require("firewall-cmd", "--get-active-zones"), re.M
    )
    others = {name for name, bound in active if bound or name not in ("block", "drop")}
    others -= {"trusted", "docker", "libvirt"}
    return sorted(others | {system.require("firewall-cmd", "--get-default-zone").strip()})
