import re

import pytest

from tests import tiny

PAGES = [
    *tiny.PROJECT.glob("*.md"),
    *(page for folder in ("docs", "model_cards") for page in (tiny.PROJECT / folder).rglob("*.md")),
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(tiny.PROJECT)))
def test_each_link_leads_somewhere_and_each_table_is_filled(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)
    assert "-->\n<!-- end -->" not in prose(page)
