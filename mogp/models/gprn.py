"""The Gaussian process regression network."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from mogp.inference.large.cluster import Cluster
from mogp.inference.local.structure import LocalStructure
from mogp.inference.plan import BATCHED, Plan, Request, Shape, make_plan, surveyed_outputs
from mogp.models import gprn_settings, sampled, settings
from mogp.models.by_task import TaskEstimator
from mogp.models.checkpoints import Checkpoints
from mogp.models.estimator import Job, Outcome
from mogp.models.given import GivenTable
from mogp.models.large_sets import LARGE_SETS
from mogp.models.memory import Footprint
from mogp.models.network_fit import fit_network
from mogp.models.screening import outliers_note, update_outliers
from mogp.models.training_set import TrainingSet
from mogp.posteriors.base import Kind
from mogp.posteriors.inspection import num_nodes
from mogp.support.files import FilePath


@dataclass(eq=False, repr=False)
class GPRN(TaskEstimator):
    """y(x) = g(x) + W(x) [f(x) + σ_f ε] + σ_y z, where every entry of g, W and f is a Gaussian process.

    The outputs' signal and noise correlations change with x through W. The model of Wilson, Knowles and
    Ghahramani (2012) is `GPRN(mean_process=False, weight_offset=False, noise="shared")`.

    Args:
        num_latents: the number of nodes f. "auto" chooses it, and which weights vary, on held-out training data, and
            calibrates the variances there. A number skips all that, and is several times faster.
        inference: "vb", mean-field variational Bayes; or "ess", posterior sampling that starts from it.
        num_inducing: inducing points per kernel; "auto" adds them until what they miss is small beside the noise.
        node_kernel: a GPflow kernel, or a list with one for each node. It is copied, then optimised.
            Lengthscales and periods are in the units of X, and dates in seconds. None chooses from the data.
        weight_kernel: likewise, for W.
        mean_kernel: likewise, for g.
        mean_process: whether each output has a process g of its own.
        weights: "varying", or "constant" to fix the correlations. With num_latents="auto", varying weights are kept
            only where they earn their place.
        weight_offset: whether each weight varies around a constant of its own, or around zero.
        noise: "per_output", or "shared" for one σ_y on the standardised outputs.
        log_outputs: True, or a list of names or positions: outputs to model on the log scale.
        output_kinds: "count", "binary", "fraction" or "nonnegative" for all outputs; or a dict of those for some.
        globe: a longitude and a latitude in degrees: names or positions in X, or names in `output_inputs`.
        tolerance: the fit ends when sweeps raise the ELBO by less than this many nats per observed cell.
        max_sweeps: the fit ends here at the latest, with a warning.
        precision: of a fit's large products: "float32", "float64", or "auto" for float32 where the noise allows.
        solver: "auto" leaves it to the planner; or "dense", "sparse", "local", "wide", "long" or "tasks". A dict may
            give its "name", a "backend" ("numpy" or "tensorflow"), and the last three's "sample_size" and "batch_size".
        device: where to fit and predict: "cpu", "gpu", "gpu:1", or "auto" for a GPU where the table is large.
        progress: whether to show a progress bar; None shows one on a terminal.
        seed: fixes every random choice.
        warm_start: whether `fit` sets out from the present fit, and keeps its structure. Give it old and new rows.

    Args for inference="ess":
        sampler: "blocked", whose ellipses are the Gaussian conditionals; or "prior", the paper's, which is far slower.
        num_chains: the number of chains.
        num_draws: the fewest draws of each chain. A quarter as many come first, as warm-up.
        max_draws: the run ends here at the latest, with a warning; "auto" is four times `num_draws`.
        target_ess: the run goes on until R-hat is below 1.01 and the median effective size is this.
        stored_draws: the most draws kept for prediction, from all chains together.
        sample_hyperparameters: False holds the kernels and noise levels at the variational fit's.
        degrees_of_freedom: a number above 2, such as 4, makes the output noise Student-t, which resists outliers.
    """

    num_latents: int | str = "auto"
    _: KW_ONLY
    inference: str = "vb"
    num_inducing: int | str = "auto"
    node_kernel: Any = None
    weight_kernel: Any = None
    mean_kernel: Any = None
    mean_process: bool = True
    weights: str = "varying"
    weight_offset: bool = True
    noise: str = "per_output"
    log_outputs: Any = False
    output_kinds: Any = None
    globe: Any = None
    tolerance: float = 5e-4
    max_sweeps: int = 300
    precision: str = "auto"
    solver: Any = "auto"
    device: str = "auto"
    progress: bool | None = None
    seed: int = 0
    warm_start: bool = False
    sampler: str = "blocked"
    num_chains: int = 4
    num_draws: int = 1000
    max_draws: int | str = "auto"
    target_ess: float = 400
    stored_draws: int = 200
    sample_hyperparameters: bool = True
    degrees_of_freedom: float | None = None

    def fit(
        self,
        X: Any,
        Y: Any,
        log_dir: FilePath | None = None,
        validation: tuple[Any, ...] | None = None,
        *,
        errors: Any = None,
        output_inputs: Any = None,
        tasks: Any = None,
        checkpoint_dir: FilePath | None = None,
        strategy: Any = None,
    ) -> Self:
        """Fit outputs Y [N, P], with NaN where not observed, at inputs X [N, D].

        Either may be the name of a .npy or Parquet file, or `mogp.on_disk(...)`. A large Y is never loaded whole.

        Args:
            log_dir: a folder for TensorBoard logs.
            validation: held-out (X, Y), or (X, Y, tasks), to score after each sweep. It has no effect on the fit.
            errors: known standard errors, shaped like Y or one for all, on top of the noise that is learned.
            output_inputs: where each output lies [P, K]; for an xarray Y, True or the names of its coordinates.
                Outputs with few values or none then borrow from their neighbours.
            tasks: for tasks with inputs of their own: the task of each row, of which Y then holds the one value.
            checkpoint_dir: a folder in which to record each sweep after the search. The same call goes on from there.
            strategy: a `tf.distribute` strategy, over whose devices and workers the outputs are sharded.
        """
        sampled.sampler_settings(self)
        if self.inference != "vb":
            for_vb = {
                "errors": errors,
                "output_kinds": self.output_kinds,
                "tasks": tasks,
                "output_inputs": output_inputs,
            }
            for name, value in (for_vb | {"checkpoint_dir": checkpoint_dir, "strategy": strategy}).items():
                if value is not None:
                    raise ValueError(f'{name} is for inference="vb". Omit it, or set that.')
            if self.warm_start:
                raise ValueError('Chains cannot take in new rows. Set warm_start=False, or inference="vb".')
        rivals = {"errors": errors, "output_kinds": self.output_kinds, "tasks": tasks, "strategy": strategy}
        for name in (name for name, value in rivals.items() if value is not None and output_inputs is not None):
            raise ValueError(f"output_inputs cannot be used together with {name}. Omit one of them.")
        job = self._job(X, Y, log_dir, validation, tasks, strategy, output_inputs, errors)
        if checkpoint_dir is not None and job.plan.solver == "local":
            warnings.warn("The local solver keeps no checkpoints, so an interrupted fit starts again.", stacklevel=2)
        return self._learn(job, partial(self._train, checkpoint_dir=checkpoint_dir))

    def _request(self) -> Request:
        return gprn_settings.request(self)

    def _training_set(self, given: GivenTable, plan: Plan, cluster: Cluster) -> TrainingSet:
        Footprint.least(self, given.shape, plan).check()  # before a large table is read
        if plan.solver in BATCHED:
            return LARGE_SETS[plan.solver](given, self.log_outputs, plan, cluster)
        robust, screens = self.degrees_of_freedom is not None, plan if self.inference == "vb" else None
        return TrainingSet(given, self.log_outputs, robust, self.output_kinds, screens)

    def _local_structure(self, most_nodes: int, num_outputs: int) -> tuple[LocalStructure, int]:
        """A number of latents only says how many to report as nodes: the mean processes are mixed from the rest."""
        count = most_nodes if gprn_settings.searches(self) else gprn_settings.num_nodes(self)
        varies = settings.one_of("weights", self.weights, "varying", "constant") == "varying"
        return LocalStructure(most_nodes * (count > 0), varies), min(count, most_nodes)

    def _train(self, job: Job, checkpoint_dir: FilePath | None = None) -> Outcome:
        if self.inference != "vb":
            return sampled.sample(self, job)
        with job.cluster.together():
            options = gprn_settings.network_options(self, job.training.inputs, job.plan, job.earlier)
            options = replace(options, sites=job.training.sites)
            spare_bytes = Footprint.least(self, job.training.shape, job.plan).with_gaps(job.training).check()
            checkpoints = Checkpoints(checkpoint_dir, self.get_params(deep=False), job)
        return fit_network(job, options, checkpoints, spare_bytes)

    def update(self, X: Any, Y: Any, *, tasks: Any = None) -> Self:
        """Condition the model on more rows, in place. It needs none of the old ones, and keeps its kernels and noise.

        Y may have gaps, and if labelled only some of the outputs. Gross outliers are set aside.
        After an error the model is as it was.

        Args:
            tasks: the task of each row, of which Y then holds the one value.
        """
        if tasks is not None:
            return super().update(*self._pivoted(X, Y, tasks))
        schema = self._fitted.schema
        values = schema.outputs(Y, "Y", inputs := schema.inputs(X))
        is_out, strayed = update_outliers(self._fitted, inputs.values, values)
        super().update(X, np.where(is_out, np.nan, values) if is_out.any() else Y)
        self._model = replace(self._model, strayed=strayed)
        if is_out.any():
            self._notes.append(outliers_note(schema, np.argwhere(is_out), values[is_out], " in an update"))
        return self

    def estimate_memory(self, num_rows: int, num_outputs: int, num_patterns: int = 1) -> int:
        """Roughly the bytes that a variational fit of such a table takes, beyond the table and the libraries.

        Where `solver`, `num_latents` or `num_inducing` is "auto", it counts the most that the data may call for.

        Args:
            num_patterns: of gaps. Each output of a mostly empty table has its own.
        """
        shape = Shape(
            settings.whole_number("num_rows", num_rows, 1), settings.whole_number("num_outputs", num_outputs, 1)
        )
        count = settings.whole_number("num_patterns", num_patterns, 1, num_outputs)
        request = settings.with_solver(self._request(), self.solver)
        shapes = replace(shape, inputs=shape.rows), replace(shape, needs_local=surveyed_outputs(shape, request) > 0)
        return int(
            max(replace(Footprint.of(self, own, make_plan(own, request)), num_patterns=count).bytes() for own in shapes)
        )

    def sample_more(self, X: Any, Y: Any, num_draws: int | None = None, log_dir: FilePath | None = None) -> Self:
        """Run each chain for `num_draws` more draws, by default as many as the setting, from where it stopped.

        X and Y must be those given to `fit`: neither the model nor its file holds the training outputs.
        """
        earlier, options = sampled.run_of(self._fitted, "sample_more"), sampled.sampler_settings(self)
        count = settings.whole_number("num_draws", options.num_draws if num_draws is None else num_draws, 1)
        job = self._job(X, Y, log_dir, None)
        job.monitor.after(self.history_)
        return self._learn(job, partial(sampled.resume, earlier, options, count, self._notes))

    def to_arviz(self) -> Any:
        """The chains of a sample of identified quantities, in the outputs' units, as an `arviz.InferenceData`."""
        return sampled.to_arviz(self._fitted)

    @property
    def num_latents_(self) -> int:
        """The number of nodes in the fitted model."""
        return num_nodes(self._fitted.posterior)

    def _kernels(self, kind: Kind) -> list[Any]:
        """As GPflow kernels on the user's inputs, for standardised outputs; None for a constant."""
        found = [part for part in self._fitted.posterior.components() if part.kind == kind]
        return [part.kernel and part.kernel.to_gpflow(part.variances["variance"]) for part in found]

    @property
    def node_kernels_(self) -> list[Any]:
        """The fitted GPflow kernel of each node."""
        return self._kernels("node")

    @property
    def weight_kernels_(self) -> list[Any]:
        """The fitted GPflow kernel of each node's weights, or None where they are constant."""
        return self._kernels("weights") or [None] * self.num_latents_

    @property
    def mean_kernels_(self) -> list[Any]:
        """The mean process's fitted GPflow kernel: one for all outputs, one for each on a small table, or none."""
        return self._kernels("mean process")
