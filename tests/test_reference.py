import runpy

import pytest

from tests.processes import ROOT


@pytest.mark.slow
def test_the_reference_is_what_the_source_gives():
    for path, text in runpy.run_path(str(ROOT / "tools/reference.py"))["pages"]().items():
        assert path.read_text() == text, "Run: python tools/reference.py"
