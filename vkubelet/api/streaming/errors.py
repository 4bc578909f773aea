"""The one way in which bytes from a client can fail."""


class ProtocolError(Exception):
    """The client broke the protocol or passed a limit, and its connection cannot go on."""
