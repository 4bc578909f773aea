"""The ways in which a request fails."""


class Refusal(Exception):
    """The answer is no, and would be again. The message names the cause and the remedy."""


class Outage(Exception):
    """Something did not answer, so the outcome is not known. Trying again may work."""


class Busy(Outage):
    """The request cannot be taken at present, and nothing has been done."""


class Full(Busy):
    """The account has as many jobs as it may."""
