import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_tolerance_table_follows_the_rules():
    script = runpy.run_path(str(ROOT / "docs" / "tolerance_table.py"))
    current = script["PAGE"].read_text(encoding="utf-8") == script["page"]()
    assert current, "run: python docs/tolerance_table.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
