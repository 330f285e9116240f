"""`mogp.load` refuses what it cannot use before it imports TensorFlow."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from mogp.io.archive import write_archive

CODE = """
import sys, mogp
for path in sys.argv[1:]:
    try:
        mogp.load(path)
    except (FileNotFoundError, mogp.ModelFileError) as error:
        print(type(error).__name__)
print("tensorflow" in sys.modules)
"""


def test_missing_foreign_and_damaged_files_are_refused_at_once(tmp_path):
    (tmp_path / "text").write_text("date,price\n")
    write_archive(tmp_path / "checkpoint", {"checkpoint of": "a fit", "content": {}}, {})
    write_archive(tmp_path / "sound", {"class": "GPRN", "content": {}}, {"0": np.zeros(1000)})
    sound = (tmp_path / "sound").read_bytes()
    (tmp_path / "cut").write_bytes(sound[:4000])
    (tmp_path / "flipped").write_bytes(sound[:4000] + b"\1" + sound[4001:])
    paths = [tmp_path / name for name in ("missing", "text", "checkpoint", "cut", "flipped")]
    output = subprocess.check_output([sys.executable, "-c", CODE, *paths], cwd=Path(__file__).parents[2], text=True)
    assert output.split() == ["FileNotFoundError", *["ModelFileError"] * 4, "False"]
