"""The error that reaches a person."""


class SluiceError(Exception):
    """A failure whose message names the cause and the remedy, so it needs no traceback."""
