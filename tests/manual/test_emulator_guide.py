"""The emulator guide runs as written, and finds what it says."""

import re
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[2] / "docs/guide-emulator.md"


def test_the_inputs_are_recovered_and_the_inflow_alone_matters_upstream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), guide := {})
    np.testing.assert_allclose(guide["indices"].total[0], [1, 0, 0, 0, 0, 0], atol=0.01)
    np.testing.assert_allclose(guide["posterior"].mean(0), guide["truth"][0], atol=0.08)
    assert Path("emulator.png").exists()
