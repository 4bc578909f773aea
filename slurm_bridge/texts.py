"""Turns the bytes of people's files into text."""

import json


def encoding(start: bytes) -> str:
    """UTF-8, unless the first bytes say otherwise, as after PowerShell's `>`."""
    return json.detect_encoding(start[:4])


def decode(data: bytes, errors: str = "replace") -> str:
    return data.decode(encoding(data), errors)
