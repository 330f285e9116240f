"""The approximate evidence of a classifier, and its gradient by the kernel's parameters."""

import numpy as np

from mogp.inference.classification import links
from mogp.inference.classification.sites import METHODS, Solution
from mogp.inference.exact.blocks import sample_rows
from mogp.inference.exact.objectives import information
from mogp.inference.tuning.problem import ObjectiveValue
from mogp.inference.tuning.space import Kernels
from mogp.posteriors.classifier import LabelSites

_SAMPLE_ROWS = 300  # on which starts are tried; fewer than a regression's, as each value takes several factorisations
_SITE_VARIANCE = {"probit": 3.0, "logistic": 8.0}  # typical, for the guess at the curvature


class ClassObjective:
    """Each evaluation starts from the sites of the last, which halves its iterations."""

    def __init__(self, X: np.ndarray, y: np.ndarray, link: str, method: str) -> None:
        self._X, self._y, self._link, self._method = X, y, link, method
        self._sample, self._sites = sample_rows(X, _SAMPLE_ROWS), list[LabelSites]()

    def solve(self, K: np.ndarray) -> Solution:
        solution = METHODS[self._method](K, self._y, self._link, self._sites.pop() if self._sites else None)
        if solution.converged and np.isfinite(solution.log_evidence):
            self._sites.append(solution.posterior.sites)
        return solution

    def __call__(self, kernels: Kernels, with_gradient: bool) -> ObjectiveValue:
        """G = ½ (α αᵀ - S B⁻¹ S). Under Laplace's method the mode moves too, which changes log|B|."""
        K, pullback = kernels[0].matrix(self._X)
        q, log_evidence, converged = self.solve(K)
        if not converged:
            raise np.linalg.LinAlgError("The sites have not settled.")
        if not with_gradient:
            return ObjectiveValue(log_evidence, np.zeros_like(kernels[0].parameters), log_evidence)
        pull = q.alpha
        if self._method == "laplace":
            pull = pull + q.discounted(q.variance * links.at_point(self._link, self._y, q.mean).third)
        G = np.outer(pull, q.alpha) - q.root[:, None] * q.inverse() * q.root
        return ObjectiveValue(log_evidence, 0.5 * pullback(G), log_evidence)

    def subsampled(self) -> "ClassObjective":
        rows = self._sample
        return self if len(rows) == len(self._X) else type(self)(self._X[rows], self._y[rows], self._link, self._method)

    def sampled_inputs(self) -> list[np.ndarray]:
        return [self._X[self._sample]]

    def curvature(self, kernels: Kernels) -> np.ndarray:
        by_signal, _ = information(kernels[0], _SITE_VARIANCE[self._link], self._X[self._sample])
        return by_signal * np.sqrt(len(self._X) / len(self._sample))
