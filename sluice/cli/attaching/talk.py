"""What `sluice attach` prints. Much of it is the site's, which must not steer the terminal."""

from sluice.cli import tables


def say(text: str) -> None:
    print("\n".join(map(tables.printable, text.split("\n"))), flush=True)


def mark(level: str, text: str) -> None:
    say(f"{level:7} {text}")
