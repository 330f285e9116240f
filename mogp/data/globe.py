"""Longitude and latitude as points on a sphere, so that no kernel sees a seam at the date line or the poles."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from mogp.data.checked_table import CheckedTable
from mogp.support.wording import listed

_RADIANS = np.pi / 180
_DECIMALS = 9  # of a degree, which is a tenth of a millimetre. Rounded so, a place comes back from the sphere exactly


def _columns(setting: Any, table: CheckedTable) -> list[int] | None:
    """Where the two columns that the setting `globe` names are; None if the table has neither."""
    if not isinstance(setting, tuple | list) or len(setting) != 2 or setting[0] == setting[1]:
        raise ValueError(f'globe is {setting!r}. Name the longitude and then the latitude, as in ("lon", "lat").')
    names = table.names or []
    if not any(isinstance(name, Integral) for name in names) and all(isinstance(key, Integral) for key in setting):
        names = list(range(table.values.shape[1]))
    if not any(key in names for key in setting):
        return None
    for key in setting:
        if key not in names or table.is_time[names.index(key)]:
            raise ValueError(f"globe names {key!r}, which is not among the numbers in {table.role}: {listed(names)}.")
    return [names.index(key) for key in setting]


@dataclass(frozen=True)
class Globe:
    """Kernels see a point in space: east and north in the two columns' places, and outwards after the last input.

    The unit is a degree of arc. The axes are rotated to the data's own meridian, so no fit depends on Greenwich's.
    """

    longitude: int  # positions among the inputs
    latitude: int
    meridian: float

    @classmethod
    def of(cls, setting: Any, table: CheckedTable) -> Self | None:
        """None if the setting is, or if it names no column of this table."""
        if setting is None or not (columns := _columns(setting, table)):
            return None
        direction = np.exp(1j * _RADIANS * table.values[:, columns[0]]).sum()
        return cls(columns[0], columns[1], float(np.angle(direction, deg=True).round(_DECIMALS)))

    def embedded(self, X: Any, library: Any = np) -> Any:
        """[N, D + 1] from degrees [N, D]. For a tensor, `library` is TensorFlow."""
        columns = [X[:, d] for d in range(X.shape[1])]
        lon, lat = (columns[self.longitude] - self.meridian) * _RADIANS, columns[self.latitude] * _RADIANS
        radius = library.cos(lat) / _RADIANS
        columns[self.longitude], columns[self.latitude] = radius * library.sin(lon), library.sin(lat) / _RADIANS
        return library.stack([*columns, radius * library.cos(lon)], 1)

    def degrees(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `embedded`, with longitudes within 180° of the meridian."""
        X, (east, north, outwards) = points[:, :-1].copy(), points[:, [self.longitude, self.latitude, -1]].T
        X[:, self.longitude] = self.meridian + np.arctan2(east, outwards) / _RADIANS
        X[:, self.latitude] = np.arctan2(north, np.hypot(east, outwards)) / _RADIANS
        return X

    def table(self, given: CheckedTable) -> CheckedTable:
        """Checked and embedded. Each place has one spelling, so that `impute` recognises its row."""
        X, columns = given.values.copy(), np.arange(given.values.shape[1])
        mend = "globe takes the longitude and then the latitude, both in degrees."
        given.reject((np.abs(X) > 90) & (columns == self.latitude), "beyond ±90", mend)
        given.reject((np.abs(X) > 360) & (columns == self.longitude), "beyond ±360", mend)
        X[:, self.latitude] = X[:, self.latitude].round(_DECIMALS)
        longitudes = (X[:, self.longitude] % 360).round(_DECIMALS) % 360
        X[:, self.longitude] = np.where(np.abs(X[:, self.latitude]) == 90, 0.0, longitudes)
        points = self.embedded(X).round(_DECIMALS + 3) + 0.0  # or rounding errors would pass for an input that varies
        return replace(given, values=points, is_time=[*given.is_time, False])
