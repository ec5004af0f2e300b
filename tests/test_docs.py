"""Every relative link in the docs leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from making import ROOT

PATTERNS = ("*.md", "docs/*.md", "config/*.md", "results/README.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them of headings. A repeated one gets a number."""
    seen = Counter()
    for heading in re.findall(r"(?m)^#+ (.+)$", prose(page)):
        anchor = re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def relative_links(page):
    """Each link's text, its file and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if not (parts := urlsplit(link)).scheme:
            file = page.parent / unquote(parts.path) if parts.path else page
            yield link, file.resolve(), parts.fragment


def broken_links(page):
    return [
        link
        for link, file, anchor in relative_links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    linked = {file for _, file, _ in relative_links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/*.md")} <= linked


def test_a_missing_file_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A.b c?\n# A.b c?\n```\n# code\n[in code](gone.md)\n```\n"
        "[`good`](#ab-c) [good](a.md#ab-c-1) [web](https://example.org/x#y)\n"
        "[bad](b.md) [bad](a.md#code) ![bad](c.png)\n"
    )
    assert broken_links(page) == ["b.md", "a.md#code", "c.png"]
