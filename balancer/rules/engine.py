"""A set of rules, loaded in a confined process, that turns snapshots into proposals."""

import threading
from typing import Any, Self

from balancer.model import Proposal, Snapshot
from balancer.rules import complaints, limits, needs, process, proposals, source
from balancer.rules.limits import RuleError
from sluice.core.resources.kinds import Json

__all__ = ["RuleError", "Rules"]


class Rules:
    """Its proposals depend on the text and the snapshot alone. Any thread may call it."""

    def __init__(self, text: str, *, first_line: int = 1) -> None:
        """`first_line` is the number of the text's first line, if it is part of a file."""
        self._constructs = source.parse(text, first_line)
        self._needs = needs.find(self._constructs)
        self.lines = {c.name: c.form.line for c in self._constructs if c.kind == "defrule"}
        """Where each rule begins, by its name."""
        self.printed = ""
        """What the rules printed on the way to the last proposals."""
        self._worker: process.Worker | None = None
        self._last: tuple[dict[str, Any], list[Proposal]] | None = None
        self._lock = threading.Lock()
        self._closed = False
        try:
            self._ask({"facts": {}, "fire": False})
        except BaseException:
            self.close()
            raise

    def propose(self, snapshot: Snapshot) -> list[Proposal]:
        """Blocks. After a RuleError, it can be called again."""
        facts = needs.tables(self._needs, snapshot)
        with self._lock:
            if self._closed:
                raise RuleError("These rules have been closed. Load them again.")
            if self._last is None or self._last[0] != facts:
                answer = self._ask({"facts": facts, "fire": True})
                self._last = facts, proposals.read(answer.get("found"), self.lines)
                self.printed = str(answer.get("printed", ""))[: limits.PRINTED_CHARACTERS]
            return list(self._last[1])

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, request: Json) -> Json:
        worker = self._worker if self._worker and self._worker.alive else self._start()
        try:
            answer = worker.ask(request)
        except process.Lost as lost:
            self._stop()
            raise self._blame(worker, str(lost)) from None
        except BaseException:
            # Its late answer would be taken for the next one's.
            self._stop()
            raise
        if "error" in answer:
            raise complaints.explain(
                str(answer["error"]), self._construct(worker), self._constructs
            )
        if "restless" in answer:
            raise self._blame(
                worker,
                f"fired most often, and the rules passed the limit of {limits.FIRINGS} firings. "
                "See that it does not change a fact that it matches",
            )
        return answer

    def _start(self) -> process.Worker:
        self._stop()
        program = {
            "templates": [*proposals.templates(), *needs.templates(self._needs)],
            "constructs": [(c.kind, c.name, c.text) for c in self._constructs],
            "read": proposals.TEMPLATES,
            "seconds": limits.CPU_SECONDS,
        }
        try:
            self._worker = process.Worker()
            obstacle = self._worker.ask(program).get("unconfined")
        except (OSError, process.Lost) as error:
            self._stop()
            why = error if isinstance(error, OSError) else "it ended, or gave no answer"
            raise RuleError(
                f"The process for rules did not start: {why}. "
                "Check the machine's load, and that `python -c 'import clips'` works."
            ) from None
        if obstacle is not None:
            self._stop()
            raise RuleError(
                f"Rules run only when confined, which failed here ({str(obstacle)[:200]}). "
                "Use Linux with seccomp, on x86-64 or arm64."
            )
        return self._worker

    def _stop(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def _construct(self, worker: process.Worker) -> source.Construct | None:
        number = worker.construct
        return (
            None if number is None or number >= len(self._constructs) else self._constructs[number]
        )

    def _blame(self, worker: process.Worker, predicate: str) -> RuleError:
        if construct := self._construct(worker):
            return RuleError(f"The {construct.title} {predicate}.", construct.form.line)
        return RuleError(f"The set of rules {predicate}.")
