"""Categorical inputs. Each category is a column of zeros and ones, so a kernel learns its distance from the rest."""

import difflib
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mogp.support.wording import listed
from mogp.tables.layout import folded, row_name
from mogp.tables.reading import as_labels

MOST_CATEGORIES = 100
_FEWEST_IDENTIFIERS = 10

Categories = Sequence[tuple[Any, list[str]]]  # each categorical column's name, and its labels


def indicator_names(name: Any, labels: list[str]) -> list[str]:
    return [f"{name}={label}" for label in labels]


def find_labels(column: pd.Series) -> list[str]:
    """The categories of a training column, with any that its dtype declares, sorted."""
    labels = sorted(as_labels(column).categories)
    if len(labels) > MOST_CATEGORIES:
        raise ValueError(
            f"X column {column.name!r} has {len(labels):,} categories ({listed(labels, 3)}), and the limit is "
            f"{MOST_CATEGORIES}. Merge or remove some, or leave the column out."
        )
    if len(column) >= _FEWEST_IDENTIFIERS and column.is_unique:
        raise ValueError(
            f"X column {column.name!r} has a different label in every row ({listed(labels, 3)}), so it says "
            "nothing about other rows. Leave it out, or write it as numbers or dates."
        )
    spellings = defaultdict(list)
    for label in labels:
        spellings[folded(label).rstrip(".")].append(label)
    for similar in spellings.values():
        if len(similar) > 1:
            message = f"X column {column.name!r} has the separate categories {listed(similar)}."
            warnings.warn(f"{message} If they are one, spell them alike.", stacklevel=2)
    return labels


def indicators(column: pd.Series, labels: list[str]) -> np.ndarray:
    """[N, K]: one in the column of each row's category."""
    given = as_labels(column)
    codes = given.set_categories(labels).codes
    for row in np.flatnonzero(codes < 0)[:1]:
        place = row_name(column.index, row)
        if pd.isna(given[row]):
            raise ValueError(f"X column {column.name!r} is empty in {place}. Give it a category, or drop the row.")
        close = [label for label in labels if folded(label) == folded(given[row])]
        close += difflib.get_close_matches(given[row], labels, n=1)
        raise ValueError(
            f"X column {column.name!r} holds {given[row]!r} in {place}, a category that the model was not fitted on. "
            f"It knows {listed(labels)}. "
            + (f"Did you mean {close[0]!r}?" if close else "Drop the row, or fit again with rows of that category.")
        )
    return np.eye(len(labels))[codes]
