"""Choosing a kernel and inputs, and seeing why the evidence chose as it did."""

from mogp.selection import plot
from mogp.selection.directions import input_directions
from mogp.selection.search import KernelSearch, search_kernels
from mogp.selection.surface import objective_surface

__all__ = ["KernelSearch", "input_directions", "objective_surface", "plot", "search_kernels"]
