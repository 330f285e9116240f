"""The plots of `mogp.selection`, under shorter names."""

from mogp.selection.plot import plot_components as components
from mogp.selection.plot import plot_prior as prior
from mogp.selection.plot import plot_surface as surface

__all__ = ["components", "prior", "surface"]
