"""Trajectories and their tuning, on Gaussians."""

import numpy as np

from mogp.inference.mcmc import hamiltonian

_ROOT = np.random.default_rng(0).standard_normal((6, 6)) * np.logspace(-3, -0.5, 6)
COVARIANCE = _ROOT @ _ROOT.T


class Gaussian:
    def __init__(self, x, covariance=COVARIANCE):
        self.x, self.covariance, self.gradient = x, covariance, -np.linalg.solve(covariance, x.T).T
        self.value = 0.5 * (x * self.gradient).sum(1)

    def moved(self, step):
        return Gaussian(self.x + step, self.covariance)


def mismatch(tuning):
    """The largest log ratio of the inverse mass to the covariance, in any direction."""
    return np.abs(np.log(np.linalg.svd(np.linalg.solve(_ROOT, tuning["root"]))[1])).max()


def test_steps_of_any_length_follow_the_laplace_approximations_ellipses_exactly():
    rng, tuning = np.random.default_rng(1), hamiltonian.laplace_tuning(Gaussian(np.zeros((4, 6))))
    assert mismatch(tuning) < 1e-5
    start = Gaussian(rng.standard_normal((500, 6)) @ _ROOT.T)
    end, accepted = hamiltonian.transition(start, tuning | {"log_step": np.log(1.5)}, 3, rng, 0.0)
    assert accepted.all() and np.all(end.x != start.x)


def test_warm_up_learns_the_covariance_from_a_wrong_one():
    rng, point = np.random.default_rng(2), Gaussian(np.zeros((4, 6)))
    tuning = hamiltonian.laplace_tuning(Gaussian(point.x, 9 * COVARIANCE + 1e-4 * np.eye(6)))
    assert mismatch(tuning) > 2
    for count in range(1, 101):
        end, accepted = hamiltonian.transition(point, tuning, 4, rng, 1.5 / count**0.6)
        point = Gaussian(np.where(accepted[:, None], end.x, point.x))
        if count % 20 == 0:
            hamiltonian.renew(tuning)
    assert mismatch(tuning) < 0.05


def test_a_chain_that_diverges_holds_up_no_other():
    rng, x = np.random.default_rng(3), np.zeros((3, 6))
    tuning = hamiltonian.laplace_tuning(Gaussian(x))
    x[1] = 1e6
    end, accepted = hamiltonian.transition(Gaussian(x), tuning, 4, rng, 0.0)
    assert accepted.tolist() == [True, False, True] and np.isfinite(end.x).all()


def persistent_steps(reverses):
    """Single steps on a standard normal, with a mass that is wrong both ways: the start and the end [C, 2]."""
    rng, covariance = np.random.default_rng(4), np.eye(2)
    point = start = Gaussian(rng.standard_normal((20_000, 2)), covariance)
    tuning = hamiltonian.persistent({"root": np.diag([2.2, 0.1]), "log_step": np.log(0.8)}, point, rng)
    for _ in range(40):
        end, accepted = hamiltonian.transition(point, tuning, 1, rng, 0.0)
        point = Gaussian(np.where(accepted[:, None], end.x, point.x), covariance)
        if not reverses:
            tuning["momentum"][~accepted] *= -1
    return start.x, point.x


def test_persistent_momentum_keeps_a_gaussian_only_if_rejections_reverse_it():
    np.testing.assert_allclose(persistent_steps(True)[1].var(0), 1.0, atol=0.04)  # four standard errors
    assert np.abs(persistent_steps(False)[1].var(0) - 1).max() > 0.04


def test_it_crosses_a_wide_direction_faster_than_a_random_walk():
    start, end = persistent_steps(True)
    random_walk = 40 * (0.1 * 0.8) ** 2  # more than it could do, with every step accepted
    assert np.var(end[:, 1] - start[:, 1]) > 1.5 * random_walk
