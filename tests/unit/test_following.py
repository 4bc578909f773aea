"""The reader of the tutorials, which must not let a wrong page pass."""

import pytest

from tests.tutorials import following

PAGE = """
```sh
$ not run
```
```console
$ echo a \\
    b
a b
$ cat <<EOF
$ c
EOF
$ true
```
"""


def test_a_command_spans_backslashes_and_a_here_document():
    assert following.steps(PAGE) == [
        ("echo a \\\n    b", "a b\n"),
        ("cat <<EOF\n$ c\nEOF", ""),
        ("true", ""),
    ]


@pytest.mark.parametrize(
    ("shown", "absent"),
    [
        ("a  1\n…\nc …", None),
        ("a 1\na 1", "a 1"),
        ("c 3\na 1", "a 1"),
        ("a 2", "a 2"),
        ("a", "a"),
        (". 1", ". 1"),
    ],
)
def test_each_shown_line_must_be_printed_whole_and_in_order(shown, absent):
    assert following.missing(shown, "a 1\nb 2\nc 3") == absent


@pytest.mark.parametrize("step", ["false | true", "echo a\nb"])
def test_a_command_that_fails_or_prints_otherwise_is_noticed(step):
    with following.shell() as shell:
        shell.follow("```console\n$ x=kept\n$ echo $x\nkept\n```")
        with pytest.raises(AssertionError, match=r"failed|did not print"):
            shell.follow(f"```console\n$ {step}\n```")
