"""A thread's ids, and how each call changes them, as in a namespace that had them all."""

from __future__ import annotations

import errno
from collections.abc import Collection, Sequence
from typing import NamedTuple

UNCHANGED = 2**32 - 1
CALLS = {f"set{form}{kind}" for form in ("", "re", "res") for kind in ("uid", "gid")}


class Ids(NamedTuple):
    real: int
    effective: int
    saved: int

    def after(self, form: str, asked: Sequence[int], *, privileged: bool) -> Ids:
        if not form and asked[0] == UNCHANGED:
            raise OSError(errno.EINVAL, "no id")
        allowed: Sequence[Sequence[int]] = (self, self, self)
        if not form:
            asked = [asked[0]] * 3 if privileged else [UNCHANGED, asked[0], UNCHANGED]
            allowed = ((), (self.real, self.saved), ())
        elif form == "re":
            asked, allowed = [*asked[:2], UNCHANGED], (self[:2], self, ())
        if not privileged and any(x not in (UNCHANGED, *among) for x, among in zip(asked, allowed)):
            raise OSError(errno.EPERM, "not privileged")
        new = Ids(*(old if x == UNCHANGED else x for x, old in zip(asked, self)))
        if form == "re" and (asked[0] != UNCHANGED or asked[1] not in (UNCHANGED, self.real)):
            return new._replace(saved=new.effective)
        return new


class Credentials(NamedTuple):
    uids: Ids
    gids: Ids
    groups: tuple[int, ...]
    # Root has asked to keep its capabilities when it gives up its id, as setpriv does.
    keeps_capabilities: bool = False
    # The thread is in the namespace of the user that it has become.
    moved: bool = False

    def after(self, call: str, asked: Sequence[int], capabilities: Collection[str]) -> Credentials:
        """Raises OSError, as the call would fail."""
        form, kind = call[3:-3], call[-3:]
        privileged = self._has(f"SET{kind.upper()}", capabilities)
        if kind == "uid":
            return self._replace(uids=self.uids.after(form, asked, privileged=privileged))
        return self._replace(gids=self.gids.after(form, asked, privileged=privileged))

    def in_groups(self, groups: Sequence[int], capabilities: Collection[str]) -> Credentials:
        if not self._has("SETGID", capabilities):
            raise OSError(errno.EPERM, "not privileged")
        return self._replace(groups=tuple(sorted(groups)))

    def keeping_capabilities(self, wanted: bool) -> Credentials:
        return self._replace(keeps_capabilities=wanted and 0 in self.uids)

    def in_new_program(self) -> Credentials:
        uids, gids = (ids._replace(saved=ids.effective) for ids in (self.uids, self.gids))
        return self._replace(uids=uids, gids=gids, keeps_capabilities=False)

    @property
    def must_move(self) -> bool:
        """There is no way back from a namespace, so only a thread that has none moves."""
        return not (self.moved or self.keeps_capabilities or 0 in self.uids)

    def _has(self, capability: str, capabilities: Collection[str]) -> bool:
        return capability in capabilities and (self.uids.effective == 0 or self.keeps_capabilities)
