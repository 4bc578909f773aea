"""The ways in which a request fails."""


class Refusal(Exception):
    """The answer is no, and would be again. The message names the cause and the remedy."""


class Outage(Exception):
    """Something did not answer, so the outcome is not known. Trying again may work."""


class Busy(Outage):
    """Slurm has no room for the request now, and has done nothing."""
