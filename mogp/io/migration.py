"""Format 1, which release 0.3.0 wrote, in terms of today's records. Only `volatility.saving` knows more of it."""

from dataclasses import replace
from typing import Any

import numpy as np

from mogp.io.records import RECORDS

_TAGS = {"columns": "schema", "assets": "schema", "structured": "dense", "structured target": "dense target"}
_FIELDS = {  # by today's tag: the fields that have another name now
    "dense": {"own": "mean_processes", "own_coefficients": "alpha"},
    "dense target": {"own": "mean_processes"},
}


def upgrade_record(tag: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The records within `fields` have been upgraded and built already."""
    tag = _TAGS.get(tag, tag)
    fields = {_FIELDS.get(tag, {}).get(name, name): value for name, value in fields.items()}
    match tag:
        case "basis":
            fields["pinned_whitener"] = _whitener(RECORDS[tag].build(fields))
        case "sparse":
            fields["pinned_whitener"] = _whitener(RECORDS[tag].build(fields).basis)
        case "average":
            del fields["run"]
        case "mixture":
            fields["pinned_whiteners"] = RECORDS[tag].build(fields).whiteners(_whitener)
    return tag, fields


def _whitener(basis: Any) -> np.ndarray:
    """Format 1 does not hold L⁻¹. Where that depends on rounding, its coefficients go with the one TensorFlow gives."""
    from mogp.linalg.batched import inverse_root, tensor
    from mogp.linalg.ops import add_diagonal

    basis = replace(basis, kernel=_with_expanded_distances(basis.kernel))
    if basis.is_well_conditioned:
        return basis.whitener
    K = basis.kernel.matrix(tensor(basis.points))[0]
    return np.asarray(inverse_root(add_diagonal(K, basis.added_variance))[0])


def _with_expanded_distances(kernel: Any) -> Any:
    """That release took every distance from |a|² - 2 a·b + |b|², however many lengthscales the points spanned."""
    from mogp.kernels.stationary import Stationary

    class Expanded(Stationary):
        def is_wide(self, points: np.ndarray, reach: float = 0.0) -> np.ndarray:
            return np.zeros(points.shape[1], bool)

    if isinstance(kernel, Stationary):
        return Expanded(kernel.family, kernel.centre, kernel.spread, kernel.parameters)
    parts = [name for name in ("long", "short", "latent") if hasattr(kernel, name)]
    expanded = {name: _with_expanded_distances(getattr(kernel, name)) for name in parts}
    return replace(kernel, **expanded) if parts else kernel
