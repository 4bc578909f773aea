"""What one set of rules may use, and the error that it gets."""

from sluice.core.errors import SluiceError

TEXT_BYTES = 65536
NESTING = 32
CPU_SECONDS = 2.0
"""For each snapshot. Counted in CPU time, so that a busy machine does not fail good rules."""
WALL_SECONDS = 30.0
FIRINGS = 50_000
MEMORY_BYTES = 256 << 20
PROPOSALS = 2000
"""Without `ignore`, which costs a decision next to nothing."""
ANSWER_BYTES = 4 << 20
PRINTED_CHARACTERS = 4096


class RuleError(SluiceError):
    """`line` counts from 1 in the rules' text, and is None if no one place is to blame."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        # It reaches terminals and conditions, and may quote a user's text.
        self.problem = "".join(c if c.isprintable() else "?" for c in problem)
        self.line = line
        super().__init__(f"Line {line}: {self.problem}" if line else self.problem)
