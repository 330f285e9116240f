"""The records stand apart from the classes that compute, and files and pickles hold nothing else."""

import copy
import dataclasses
import pickle
import pickletools
from pathlib import Path
from pkgutil import resolve_name

import gpflow
import numpy as np
import pytest
from saved_models import answers, table

import mogp
from mogp.io.archive import read_archive, write_archive
from mogp.volatility.saving import FORECASTER_RECORDS

FOLDER = Path(__file__).parents[1]
FILES = sorted([*FOLDER.glob("model_files/format-1/**/*.mogp"), *FOLDER.glob("[sv]*_files/*.mogp")])


@pytest.mark.parametrize("tag", FORECASTER_RECORDS)
def test_a_record_holds_every_field_of_its_class(tag):
    record = FORECASTER_RECORDS[tag]
    fields = [field.name for field in dataclasses.fields(resolve_name(record.home)) if field.init]
    assert sorted(record.attributes.values()) == sorted(fields)


def checked_pickle(model):
    pickled = pickle.dumps(model)
    names = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str) and text.startswith("mogp.")}
    assert names <= {"mogp.io.persistence", "mogp.kernels.library"}
    return pickled


@pytest.mark.parametrize("name", ["GPRN", "IndependentGP", "LMC", "CMOGP", "GP", "ModelAverage"])
def test_a_new_fit_keeps_nothing_that_has_no_record(name):
    model = mogp.ModelAverage([mogp.GP("se")], stored_draws=2) if name == "ModelAverage" else getattr(mogp, name)()
    expected = answers(model.fit(*table()))
    np.testing.assert_array_equal(answers(pickle.loads(checked_pickle(model))), expected)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_pickle_names_no_class_that_computes_and_loses_nothing(path, tmp_path):
    model = mogp.load(path)
    pickled = checked_pickle(model)
    for name, own in {"first": model, "pickled": pickle.loads(pickled)}.items():
        own.save(tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "pickled").read_bytes()
    assert "older_format" not in read_archive(tmp_path / "first")[0]


class Homemade(gpflow.kernels.Matern32):
    pass


class Tagged(mogp.IndependentGP):
    pass


def test_a_pickle_keeps_the_users_own_subclass_kernel_and_attributes():
    model = Tagged(Homemade()).fit(*table())
    model.tags = {"site": range(3)}
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (type(other), type(other.kernel), other.tags) == (Tagged, Homemade, model.tags)
        np.testing.assert_array_equal(answers(other), answers(model))


def _nudge_lengthscales(value, arrays):
    """By a few units in the last place, which rounds every kernel matrix differently."""
    for tag, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if tag == "stationary":
            arrays[part["spread"]["array"]] *= 1 + 1e-15
        _nudge_lengthscales(part, arrays)


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
@pytest.mark.parametrize("name", ["exact", "sampled"])
def test_a_files_predictions_do_not_depend_on_how_a_singular_kernel_matrix_rounds(name, tmp_path):
    x = np.linspace(0, 1, 25 if name == "exact" else 200)[:, None]
    Y = np.sin([3.0, 4.0] * x) + 1e-5 * np.random.default_rng(0).normal(size=(len(x), 2))
    chains = {"inference": "ess", "num_chains": 2, "num_draws": 10, "max_draws": 10, "stored_draws": 2}
    model = (mogp.SLFM(2) if name == "exact" else mogp.GPRN(0, num_inducing=12, **chains)).fit(x, Y)
    model.save(tmp_path / "fit.mogp")
    header, arrays = read_archive(tmp_path / "fit.mogp")
    _nudge_lengthscales(header, arrays)
    write_archive(tmp_path / "fit.mogp", header, arrays)
    beyond = np.linspace(1, 2, 9)
    np.testing.assert_allclose(mogp.load(tmp_path / "fit.mogp").predict(beyond), model.predict(beyond), 0, 3e-8)
