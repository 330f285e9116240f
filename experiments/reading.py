"""CPU seconds to read and write large tables, beside pandas: `python -m experiments.reading`."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mogp.tables import read_table, write_frame


def tables() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    hours = pd.date_range("2020-01-01", periods=20_000, freq="h")
    return {
        "2,000 × 1,000": pd.DataFrame(rng.normal(size=(2000, 1000))).add_prefix("y"),
        "100 × 20,000": pd.DataFrame(rng.normal(size=(100, 20_000))).add_prefix("y"),
        "1,000,000 × 3 (date, name, value)": pd.DataFrame(
            {
                "date": hours.repeat(50),
                "station": [f"S{number}" for number in range(50)] * len(hours),
                "value": rng.normal(size=50 * len(hours)),
            }
        ),
    }


def seconds(job: Callable[[], object]) -> str:
    start = time.process_time()
    job()
    return f"{time.process_time() - start:.2f}"


def main() -> None:
    print("| CSV | `read_table` | `pd.read_csv` | `write_frame` | `to_csv` |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, frame in tables().items():
            writing = seconds(partial(write_frame, path, frame)), seconds(partial(frame.to_csv, path, index=False))
            exact = partial(pd.read_csv, path, float_precision="round_trip", parse_dates=list({"date"} & set(frame)))
            print("|", " | ".join([name, seconds(partial(read_table, path)), seconds(exact), *writing]), "|")


if __name__ == "__main__":
    main()
