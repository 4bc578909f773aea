"""The manual's links lead somewhere, and its index leads to each page."""

import collections
import re

import pytest

from tests.support import ROOT

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    """Without fenced code, where a comment looks like a heading."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them, which numbers a heading that is repeated."""
    seen = collections.Counter()
    for heading in re.findall(r"(?m)^#+ +(.*\S)", prose(page)):
        text = re.sub(r"\]\([^)]*\)", "", heading).lower()
        slug = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def links(page):
    """Each relative link as written, with its file and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def broken(page):
    return [
        link
        for link, file, anchor in links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


@pytest.mark.parametrize(
    "page", [README, ROOT / "CONTRIBUTING.md", *PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_each_link_resolves(page):
    assert broken(page) == []


def test_the_readme_links_to_the_index():
    assert INDEX in {file for _, file, _ in links(README)}


def test_the_index_links_to_each_page():
    linked = {INDEX, *(file for _, file, _ in links(INDEX))}
    assert [page.name for page in PAGES if page not in linked] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A pod's `spec`\n## A pod's `spec`\n```sh\n# comment\n[a](fenced.md)\n```\n"
        "[a](#a-pods-spec) [b](page.md#a-pods-spec-1) [c](https://example.org) `[d](code.md)`\n"
        "[e](#comment) [`f`](gone.md)\n"
    )
    assert broken(page) == ["#comment", "gone.md"]
