"""What the docs point to exists."""

import re
from pathlib import Path

import pytest

import rollscope as rs

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "rollscope"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_every_link_to_a_file_leads_to_one(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))

    assert [target for target in targets if not (page.parent / target).exists()] == []


@each_page
def test_every_name_of_the_package_is_exported(page):
    names = set(re.findall(r"\brs\.([A-Za-z]\w*)", page.read_text("utf-8")))

    assert sorted(names - set(rs.__all__)) == []


def test_every_file_that_the_architecture_page_names_exists():
    paths = re.findall(r"\b\w+/[\w/]+\.py\b", (ROOT / "docs" / "architecture.md").read_text("utf-8"))

    assert len(paths) > 20
    assert [path for path in paths if not (SOURCE / path).exists()] == []
