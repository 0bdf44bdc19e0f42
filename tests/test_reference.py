import runpy
from pathlib import Path

import pytest

GENERATOR = Path(__file__).parents[1] / "docs/reference/generate.py"


@pytest.mark.slow
def test_reference_pages_are_current():
    pages = runpy.run_path(str(GENERATOR))["render_pages"]()
    assert set(pages) == set(GENERATOR.parent.glob("*.md"))
    for path, expected_text in pages.items():
        assert path.read_text(encoding="utf-8") == expected_text, "Run `make reference`."
