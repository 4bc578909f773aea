"""Changes that the cloud-config does not name. Each first leaves the script that undoes it."""

from __future__ import annotations

import itertools
import os
import pathlib

from sluice.agent import undo_scripts

# The first words of every file that Sluice puts in another's place, slurm.conf included.
MARK = "# Written by Sluice"

_PUT_BACK = f"""\
file=$1 aside=$2 target=$3
is_ours() {{
  if [ -L "$file" ]; then [ "$(readlink "$file")" = "$target" ]
  else [ -f "$file" ] && head -n 1 "$file" | grep -q '^{MARK}'; fi
}}
exists() {{ [ -e "$1" ] || [ -L "$1" ]; }}
# It was never moved, or is back already.
if [ -n "$aside" ] && ! exists "$aside"; then exit 0; fi
if is_ours; then
  wanted=${{file%/*}}/multi-user.target.wants/${{file##*/}}
  if [ -z "$aside" ] && [ "$(readlink "$wanted")" = "$file" ]; then rm "$wanted"; fi
  rm "$file"
  echo "Removed $file"
fi
if [ -n "$aside" ] && exists "$file"; then
  echo "Left $aside, as somebody has written a new $file"
elif [ -n "$aside" ]; then
  mv "$aside" "$file"
  echo "Put back $file"
fi
case $file in *.service) systemctl daemon-reload ;; esac
"""
_REMOVE_FOLDER = """\
if rmdir "$1" 2>/dev/null; then echo "Removed $1"; fi
"""
_REMOVE_LINKS = """\
from=$1 folder=$2
shift 2
for name; do
  if [ "$(readlink "$folder/$name")" = "$from/$name" ]; then
    rm "$folder/$name"
    echo "Removed $folder/$name"
  fi
done
"""


def vacate(file: pathlib.Path, target: str = "") -> None:
    """Make room for a file that starts with MARK, or for a link to `target`."""
    _make_folder(file.parent)
    names = (f"{file}.before-sluice{number or ''}" for number in itertools.count())
    aside = next(itertools.filterfalse(os.path.lexists, names)) if os.path.lexists(file) else ""
    undo_scripts.arrange("file", _PUT_BACK, file, aside, target)
    if aside:
        file.rename(aside)


def link(source: pathlib.Path, folder: pathlib.Path, names: list[str]) -> None:
    """Only where a name is free."""
    if free := [name for name in names if not os.path.lexists(folder / name)]:
        _make_folder(folder)
        undo_scripts.arrange("commands", _REMOVE_LINKS, source, folder, *free)
        for name in free:
            (folder / name).symlink_to(source / name)


def _make_folder(folder: pathlib.Path) -> None:
    if not folder.is_dir():
        # Its script's name sorts after those of what goes into it.
        undo_scripts.arrange("folder", _REMOVE_FOLDER, folder)
        folder.mkdir(parents=True)
