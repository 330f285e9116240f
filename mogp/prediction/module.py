"""A posterior's `marginals`, traced into a tf.Module: in the user's columns and units, for any number of rows."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.save_context import in_save_context

from mogp.data.categories import indicator_names
from mogp.data.schema import Schema
from mogp.linalg import ops
from mogp.linalg.tracing import VARIABLES, GraphSizeError
from mogp.posteriors.base import CHUNK_VALUES, Posterior
from mogp.posteriors.mixture import Mixture
from mogp.prediction.fitted import FittedModel
from mogp.prediction.kinds import GRAPH_COSTS
from mogp.prediction.scaling import Scaling
from mogp.support.files import FilePath

_CALLS_PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_NOT_A_GRAPH = (
    "A kernel of this model cannot be traced or exported, since it does not compute with TensorFlow operations alone, "
    "on any number of rows. Rewrite its K and K_diag with those, or use pickle."
)


def _numeric_names(schema: Schema) -> list[Any]:
    return [name for name in schema.columns if name not in dict(schema.categories)]


def _encoded(schema: Schema, X: tf.Tensor, categories: tf.Tensor | None) -> tf.Tensor:
    """The inputs as the kernels see them."""
    X = _with_indicators(schema, tf.debugging.assert_all_finite(X, "X must be finite."), categories)
    return schema.globe.embedded(X, tf) if schema.globe else X


def _with_indicators(schema: Schema, X: tf.Tensor, categories: tf.Tensor | None) -> tf.Tensor:
    if categories is None or schema.input_names is None:
        return X
    parts, names = [X], _numeric_names(schema)
    for number, (name, labels) in enumerate(schema.categories):
        matches = tf.equal(categories[:, number, None], labels)
        message = f"Column {name!r} holds a category that the model was not fitted on."
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(tf.reduce_any(matches, 1)), [message])]):
            parts.append(tf.cast(matches, tf.float64))
        names += indicator_names(name, labels)
    return tf.gather(tf.concat(parts, 1), [names.index(name) for name in schema.input_names], axis=1)


def _in_chunks(function: Callable[..., tf.Tensor], size: int, shape: list[int], *tensors: tf.Tensor) -> tf.Tensor:
    """Of the tensors' rows, `size` at a time. Each row's result has this shape."""
    count = tf.maximum((tf.shape(tensors[0])[0] + size - 1) // size, 1)

    def step(number: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        return number + 1, found.write(number, function(*(rows[number * size :][:size] for rows in tensors)))

    start = 0, tf.TensorArray(tf.float64, count, infer_shape=False, element_shape=[None, *shape])
    return tf.while_loop(lambda number, _: number < count, step, start, parallel_iterations=1)[1].concat()


def _with_chunked_gradient(traced: Any, size: int, shape: list[int], X: tf.Tensor) -> tf.Tensor:
    """As `_in_chunks`. The gradient works each chunk out again, so that memory grows with the result alone."""

    def pullback(rows: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        return tf.convert_to_tensor(tf.gradients(traced(rows), rows, upstream, unconnected_gradients="zero")[0])

    @tf.custom_gradient
    def moments(X: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return _in_chunks(traced, size, shape, X), partial(_in_chunks, pullback, size, [X.shape[1]], X)

    return moments(X)


def _moments(posterior: Posterior, scaling: Scaling, noise: bool, X: tf.Tensor) -> tf.Tensor:
    """The outputs' means and variances [N, 2, P], in their units."""

    def widened(values: tf.Tensor, constant: float) -> tf.Tensor:
        """Constant outputs read a standard normal column, put first."""
        if len(scaling.modelled) == len(scaling.scale):
            return values
        return ops.gather(ops.pad(values, [1], constant), 1 + scaling.places(np.arange(len(scaling.scale))), 1)

    (mean, variance), left_out = posterior.marginals(X, noise), None
    if scaling.kinds and not noise:
        left_out = widened(posterior.marginals(X, True).variance - variance, 0.0) * scaling.scale**2
    mean, variance = widened(mean, 0.0) * scaling.scale + scaling.centre, widened(variance, 1.0) * scaling.scale**2
    mean, variance = scaling.moments(mean, variance, left_out) if scaling.is_warped else (mean, variance)
    return tf.stack([mean if scaling.floors is None else tf.maximum(mean, scaling.floors), variance], 1)


def _traced(posterior: Posterior, scaling: Scaling, noise: bool, example: np.ndarray) -> Any:
    """A graph of `_moments`, from rows like the example."""
    posterior.marginals(example, noise)  # what it works out once is no part of the graph
    function = tf.function(lambda X: _moments(posterior, scaling, noise, X), autograph=False)
    try:
        traced = function.get_concrete_function(tf.TensorSpec([None, example.shape[1]], tf.float64))
    except GraphSizeError:
        raise
    except Exception as error:  # a user's kernel can raise anything
        raise ValueError(_NOT_A_GRAPH) from error
    graph = traced.graph.as_graph_def()
    if any(node.op in _CALLS_PYTHON for node in chain(graph.node, *(body.node_def for body in graph.library.function))):
        raise ValueError(_NOT_A_GRAPH)
    return traced


def traced_module(fitted: FittedModel, noise: bool, num_draws: int | None) -> tf.Module:
    schema, posterior = fitted.schema, fitted.posterior_for(None)
    if isinstance(posterior, Mixture) and num_draws and num_draws < len(posterior.draws):
        posterior = posterior.of_draws(np.linspace(0, len(posterior.draws) - 1, num_draws).round().astype(int))
    cost = max(posterior.marginal_cost, GRAPH_COSTS[noise] * np.count_nonzero(fitted.scaling.has_kind))
    traced, size = _traced(posterior, fitted.scaling, noise, fitted.typical_inputs[:1]), max(CHUNK_VALUES // cost, 1)

    def predict(X: tf.Tensor, categories: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        # To save the chunked gradient would take longer than all the rest, so a SavedModel keeps TensorFlow's own.
        in_chunks: Any = _in_chunks if in_save_context() else _with_chunked_gradient
        moments = in_chunks(traced, size, [2, schema.num_outputs], _encoded(schema, X, categories))
        return dict(zip(("mean", "variance"), tf.unstack(moments, 2, 1), strict=True))

    columns = [tf.TensorSpec([None, len(_numeric_names(schema))], tf.float64, "X")]
    if schema.categories:
        columns.append(tf.TensorSpec([None, len(schema.categories)], tf.string, "categories"))
    module = tf.Module()
    module.predict = tf.function(predict if schema.categories else lambda X: predict(X), columns, autograph=False)
    module.arrays = traced.graph.get_collection(VARIABLES)
    lists = {
        "input_names": _numeric_names(schema),
        "category_names": [name for name, _ in schema.categories],
        "output_names": schema.output_labels,
    }
    for key, names in lists.items():
        setattr(module, key, tf.Variable(list(map(str, names)), dtype=tf.string, trainable=False))
    return module


def write_saved_model(path: FilePath, build: Callable[[], tf.Module]) -> None:
    """The folder appears whole or not at all."""
    target = Path(os.path.realpath(path))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"Cannot export to {path}: it exists, and would be lost. Give a new or empty folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mogp-", dir=target.parent) as scratch:
        module, written = build(), Path(scratch, "model")
        tf.saved_model.save(module, str(written), module.predict)
        written.replace(target)
