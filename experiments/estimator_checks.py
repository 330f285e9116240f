"""Run scikit-learn's estimator checks on every estimator, with its default settings."""

import argparse
import warnings
from collections import Counter
from typing import Any

from sklearn.utils.estimator_checks import check_estimator

import mogp

EXCEPTIONS = {
    "check_fit1d": "A one-dimensional X is taken as one input, as for a time series.",
    "check_dtype_object": "A cell that is no number raises a ValueError that names it, not a TypeError.",
}
NAMES = ["GPRN", "IndependentGP", "SLFM", "LMC", "CMOGP", "GP", "GPClassifier", "ModelAverage"]


def run_checks(model: Any, everything: bool = True) -> list[dict[str, Any]]:
    """Or else only the checks of the interface."""
    with warnings.catch_warnings(action="ignore"):
        return check_estimator(model, expected_failed_checks=EXCEPTIONS, legacy=everything, on_skip=None, on_fail=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    for name in parser.parse_args().models:
        results = run_checks(mogp.ModelAverage(["se", "matern32"]) if name == "ModelAverage" else getattr(mogp, name)())
        print(name, dict(Counter(result["status"] for result in results)), flush=True)
        for result in results:
            if result["status"] == "failed":
                print(f"  {result['check_name']}: {result['exception']!r}")


if __name__ == "__main__":
    main()
