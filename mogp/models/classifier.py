"""Binary Gaussian process classification."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mogp.data.checked_table import CheckedTable, read_inputs
from mogp.data.labels import read_labels
from mogp.data.schema import Schema
from mogp.inference.classification import links
from mogp.inference.classification.objective import ClassObjective
from mogp.inference.classification.sites import METHODS
from mogp.inference.tuning.optima import tabulate
from mogp.inference.tuning.problem import Problem
from mogp.inference.tuning.space import Space
from mogp.io.persistence import Persistent
from mogp.linalg.dense import check_memory
from mogp.models import settings
from mogp.models.one_kernel import candidate_kernels, describe_kernel, search_settings
from mogp.models.warm_start import check_same_columns, in_fitted_order, is_warm
from mogp.posteriors.classifier import SITE_MATRICES, ClassPosterior, PacBayes
from mogp.support.checks import between

_TYPICAL_VARIANCE = {"probit": 4.0, "logistic": 10.0}  # of f


@dataclass(frozen=True)
class FittedClassifier:
    schema: Schema
    classes: np.ndarray  # [2]
    posterior: ClassPosterior
    log_evidence: float
    converged: bool
    optima: dict[str, np.ndarray]
    prior_is_given: bool  # the data had no say in the kernel


@dataclass(eq=False, repr=False)
class GPClassifier(Persistent, ClassifierMixin, BaseEstimator):
    """p(y = classes_[1] | x) = r(f(x)), for a Gaussian process f with the kernel `kernel_`.

    Args:
        kernel: a GPflow kernel or an expression, in the units of X. It is copied, then optimised. None is a Matérn-5/2
            with a lengthscale for each input.
        link: the response r, "probit" or "logistic".
        inference: "ep" for expectation propagation, or "laplace", which is faster and less accurate.
        objective: what the hyperparameters maximise: the approximate "evidence"; or "map", that times their prior,
            which keeps them finite on classes that can be separated. None keeps the given values.
        num_restarts, tolerance, max_sweeps, seed, warm_start: as for `GP`.
    """

    kernel: Any = None
    _: KW_ONLY
    link: str = "probit"
    inference: str = "ep"
    objective: str | None = "map"
    num_restarts: int = 0
    tolerance: float = 0.01
    max_sweeps: int = 500
    seed: int = 0
    warm_start: bool = False

    def fit(self, X: Any, y: Any) -> Self:
        """Fit labels y [N], of two classes, at inputs X [N, D]."""
        link = settings.one_of("link", self.link, *links.LINKS)
        method = settings.one_of("inference", self.inference, *METHODS)
        goal = settings.one_of("objective", self.objective, "evidence", "map", None)
        search = search_settings(self, np.random.default_rng(settings.whole_number("seed", self.seed, 0)))
        earlier = self._fitted if is_warm(self) else None
        inputs = read_inputs(in_fitted_order(X, earlier.schema.given_names if earlier else None))
        (classes, signs), points, variance = read_labels(y, inputs), inputs.values.copy(), _TYPICAL_VARIANCE[link]
        kernel = "matern52" if self.kernel is None else self.kernel
        schema = Schema.of(inputs, CheckedTable.read(signs, "y"))
        if earlier:
            check_same_columns(earlier.schema, schema)
            signal, search = earlier.posterior.signal.unmoved(), replace(search, num_restarts=0)
        else:
            (signal,) = candidate_kernels(kernel, points, signs[:, None], inputs.names, variance)
        check_memory([len(points)], signal.num_matrices + SITE_MATRICES, "Fit a sample of the rows.")

        objective = ClassObjective(points, signs, link, method)
        problem = Problem(Space((signal,), (variance,)), objective, "values" if goal == "map" else None)
        if goal is None:
            optima = [problem.at(signal.parameters, with_gradient=False)]
        elif earlier:
            optima = search.optima(problem, [problem.start_from((earlier.posterior.signal,))])
        else:
            optima = search.optima(*search.choose([problem]))
        signal = signal.at(optima[0].position)
        q, log_evidence, settled = objective.solve(signal.matrix(points)[0])
        self._model = FittedClassifier(
            schema,
            classes,
            ClassPosterior(signal, link, points, signs, *q.sites),
            log_evidence,
            settled and optima[0].converged,
            tabulate(optima),
            goal is None and not isinstance(kernel, str),
        )
        self._fitted_settings = self.get_params(deep=False)
        if not self.converged_:
            mend = "Raise max_sweeps." if settled else "Give the kernel a smaller variance."
            warnings.warn(f"The fit has not converged. {mend}", ConvergenceWarning, stacklevel=2)
        return self

    @property
    def _fitted(self) -> FittedClassifier:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This GPClassifier has not been fitted. Call fit(X, y) first.")
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def classes_(self) -> np.ndarray:
        """The two labels, in the order of the columns of `predict_proba`."""
        return self._fitted.classes

    @property
    def n_features_in_(self) -> int:
        """The number of columns that X had."""
        return self._fitted.schema.num_given

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if they were text."""
        return self._fitted.schema.feature_names()

    @property
    def converged_(self) -> bool:
        """Whether the fit ended by itself."""
        return self._fitted.converged

    @property
    def kernel_(self) -> Any:
        """The fitted GPflow kernel."""
        return self._fitted.posterior.signal.fitted()

    @property
    def log_evidence_(self) -> float:
        """The approximation to log p(y | X) at the fitted hyperparameters."""
        return self._fitted.log_evidence

    @property
    def optima_(self) -> pd.DataFrame:
        """A row for each distinct optimum, best first."""
        return pd.DataFrame(self._fitted.optima)

    @property
    def alignment_(self) -> float:
        """The fitted kernel's alignment with the training labels."""
        from mogp.kernels.analysis import matrix_alignment

        return matrix_alignment(self._fitted.posterior.approximation.K, self._fitted.posterior.y)

    def predict_latent(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of f [N]."""
        return self._fitted.posterior.moments(self._fitted.schema.inputs(X).values)

    def _probabilities(self, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        link, ones = self._fitted.posterior.link, np.ones(len(mean))
        return np.exp(np.column_stack([links.averaged(link, y, mean, variance).value for y in (-ones, ones)]))

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, 2]: the probability of each of `classes_`, averaged over the posterior of f."""
        return self._probabilities(*self.predict_latent(X))

    def predict(self, X: Any) -> np.ndarray:
        """The more probable class [N]."""
        return self.classes_[(self.predict_latent(X)[0] > 0).astype(int)]

    def leave_one_out(self) -> np.ndarray:
        """[N, 2]: each training row's class probabilities without its own label, by the cavity method."""
        return self._probabilities(*self._fitted.posterior.approximation.cavities())

    def pac_bayes_bound(self, delta: float = 0.05) -> PacBayes:
        """Bounds on the error rate that hold with probability 1 - `delta`, if the rows were drawn independently."""
        if not self._fitted.prior_is_given:
            raise ValueError(
                "The PAC-Bayes bound needs a kernel that was fixed before these rows were seen. Fit one model on some "
                "rows, then GPClassifier(model.kernel_, objective=None) on the others."
            )
        return self._fitted.posterior.pac_bayes(between("delta", delta, 0, 1, 0.05))

    def summary(self) -> str:
        """What was fitted, as text."""
        posterior = self._fitted.posterior
        right = self.leave_one_out()[np.arange(len(posterior.y)), (posterior.y > 0).astype(int)]
        ending = "Converged" if self.converged_ else "Did NOT converge"
        lines = [
            f"GPClassifier: {len(right):,} rows of the classes {' and '.join(map(repr, self.classes_.tolist()))}",
            f"{ending}. Approximate log evidence: {self.log_evidence_:,.2f}",
            f"Leave-one-out: error rate {np.mean(right < 0.5):.1%}, mean log probability {np.log(right).mean():.3f}",
        ]
        return "\n".join(lines + describe_kernel(posterior.signal))

    def _content(self) -> dict[str, Any]:
        return {"settings": self.get_params(deep=False), "fitted": self._fitted}

    def _restore(self, fitted: FittedClassifier) -> None:
        classes = fitted.classes if isinstance(fitted.classes, np.ndarray) else np.array(fitted.classes, object)
        self._model, self._fitted_settings = replace(fitted, classes=classes), self.get_params(deep=False)
        self.predict(fitted.schema.as_given(fitted.posterior.X[:1]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
