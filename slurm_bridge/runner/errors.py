"""The ways in which a container fails to run."""


class Blocked(Exception):
    """The container cannot be created yet. It waits with this reason, and is tried again."""

    def __init__(self, reason: str, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.final = final


class StartError(Exception):
    """A process could not be started."""


class PullError(Exception):
    """An image could not be pulled. The message goes on from "Failed to pull image NAME:"."""


class Unreachable(PullError):
    """The registry does not answer here, though it may elsewhere."""


class TooLarge(PullError):
    """It is more than may be pulled here."""
