"""A fitted model as JSON and plain arrays. Loading builds only the classes named here.

The keys of `RECORDS` and the fields of those classes are the file format: changing either needs a new
format version and a migration.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mogp.data.schema import Schema
from mogp.inducing.basis import Basis
from mogp.inducing.prior import Prior, Term
from mogp.inference.dense.processes import Processes
from mogp.inference.mcmc.diagnostics import Diagnostics
from mogp.inference.mcmc.inducing import InducingTarget
from mogp.inference.mcmc.run import Run
from mogp.inference.mcmc.store import Store
from mogp.inference.mcmc.structured import StructuredTarget
from mogp.inference.mcmc.watched import Watched
from mogp.inference.search.calibration import Calibrated
from mogp.io.archive import ModelFileError, write_archive
from mogp.io.codec import Codec
from mogp.kernels.convolved import Convolved
from mogp.kernels.stationary import Stationary
from mogp.kernels.two_scale import TwoScale
from mogp.posteriors.average import Average
from mogp.posteriors.dense import StructuredPosterior
from mogp.posteriors.exact import ExactPosterior, SparsePosterior
from mogp.posteriors.independent import IndependentPosterior
from mogp.posteriors.lmc import ConvolvedPosterior, MixingPosterior
from mogp.posteriors.mixture import Mixture
from mogp.posteriors.network import NetworkPosterior, NodePosterior, WeightPosterior
from mogp.posteriors.wide import WidePosterior
from mogp.prediction.fitted import FittedModel
from mogp.prediction.scaling import Scaling
from mogp.support.files import FilePath

RECORDS: dict[str, type] = {
    "model": FittedModel,
    "schema": Schema,
    "scaling": Scaling,
    "network": NetworkPosterior,
    "weights": WeightPosterior,
    "nodes": NodePosterior,
    "prior": Prior,
    "term": Term,
    "basis": Basis,
    "stationary": Stationary,
    "two_scale": TwoScale,
    "calibrated": Calibrated,
    "independent": IndependentPosterior,
    "mixing": MixingPosterior,
    "convolved mixing": ConvolvedPosterior,
    "convolved": Convolved,
    "wide": WidePosterior,
    "structured": StructuredPosterior,
    "processes": Processes,
    "mixture": Mixture,
    "run": Run,
    "inducing target": InducingTarget,
    "structured target": StructuredTarget,
    "watched": Watched,
    "store": Store,
    "diagnostics": Diagnostics,
    "exact": ExactPosterior,
    "sparse": SparsePosterior,
    "average": Average,
}
_CODEC = Codec(RECORDS)


def write_model(
    path: FilePath, model: Any, fitted: FittedModel, history: pd.DataFrame, converged: bool, notes: list[str]
) -> None:
    arrays: dict[str, np.ndarray] = {}
    columns = {name: column.to_numpy() for name, column in history.items()}
    content = {"settings": model.get_params(deep=False), "fitted": fitted, "history": columns}
    header = {
        "class": type(model).__name__,
        "converged": converged,
        "notes": notes,
        "content": _CODEC.encode(content, arrays),
    }
    for key in ("input_names", "output_names"):  # for readers that cannot wait for TensorFlow
        names = getattr(fitted.schema, key)
        header[key] = None if names is None else list(map(str, names))
    write_archive(path, header, arrays)


def read_model(
    path: FilePath, header: dict[str, Any], arrays: dict[str, np.ndarray], classes: Mapping[str, Any]
) -> Any:
    try:
        if hasattr(classes[header["class"]], "_restore"):  # a model with records of its own
            return classes[header["class"]]._restore(header, arrays)
        content = _CODEC.decode(header["content"], arrays)
        model, fitted, history = (
            classes[header["class"]](**content["settings"]),
            content["fitted"],
            pd.DataFrame(content["history"]),
        )
        history.index = pd.RangeIndex(1, len(history) + 1, name="sweep")
        model._adopt(fitted, history, header["converged"], header["notes"])
        # One prediction shows that the parts fit together.
        np.asarray(model.predict(fitted.schema.as_given(np.zeros((1, len(fitted.schema.time_inputs))))))
    except Exception as error:  # damage can surface anywhere, as any type
        raise ModelFileError(
            f"{path} does not hold a model that this mogp can use ({type(error).__name__}: {error}). "
            "Upgrade mogp, or save the model again."
        ) from error
    return model
