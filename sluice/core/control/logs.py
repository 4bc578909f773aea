"""Log lines for people, or for machines."""

import contextlib
import contextvars
import datetime
import json
import logging
from collections.abc import Iterator, Mapping

_FIELDS: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("fields")


def set_up(*, as_json: bool, verbose: bool) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(JsonFormatter() if as_json else text)
    logging.basicConfig(level=logging.DEBUG if verbose else logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    # kopf logs each event, and paramiko each failure that a condition already tells of.
    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)


@contextlib.contextmanager
def about(**fields: str) -> Iterator[None]:
    """Add these to each JSON line of this task, and of those that it starts."""
    token = _FIELDS.set(fields)
    try:
        yield
    finally:
        _FIELDS.reset(token)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line = {
            "ts": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "msg": record.getMessage(),
            **_FIELDS.get({}),
        }
        if record.exc_info:
            line["stacktrace"] = self.formatException(record.exc_info)
        return json.dumps(line)
