"""A final fit that starts from the search's trial on some of the rows."""

import mogp


def test_a_long_table_goes_on_from_its_trial_and_does_as_well_as_afresh(monkeypatch):
    X, Y, X_test, Y_test = mogp.datasets.simulate(2000, 200, 410, 2, seed=2)  # the search takes 1,000 by 400
    warm = mogp.GPRN().fit(X, Y)
    monkeypatch.setattr("mogp.inference.search.network.from_trial", lambda fresh, *_: fresh)
    afresh = mogp.GPRN().fit(X, Y)
    first_bounds = [model.history_.query("~is_trial")["bound"].iloc[0] for model in (warm, afresh)]
    scores = [model.predict_distribution(X_test).log_density(Y_test).mean() / 410 for model in (warm, afresh)]
    assert first_bounds[0] > first_bounds[1] and scores[0] > scores[1] - 0.005
