import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("writer", ["tolerance_table.py", "api_reference.py"])
def test_a_generated_page_follows_the_source(writer):
    script = runpy.run_path(str(ROOT / "docs" / writer))
    current = script["PAGE"].read_text(encoding="utf-8") == script["page"]()
    assert current, f"run: python docs/{writer}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
