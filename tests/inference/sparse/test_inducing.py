"""The rule that places inducing points."""

from dataclasses import replace

import numpy as np

from mogp.inducing.basis import Basis
from mogp.inducing.prior import Features, Prior, Term
from mogp.inference.sparse.inducing import InducingRule
from mogp.kernels.stationary import Stationary
from mogp.linalg.backend import NUMPY


def test_points_are_kept_added_or_shed_as_the_kernel_changes():
    X = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    kernel, rule, precision = Stationary.for_inputs(X, "SquaredExponential"), InducingRule(X, (300,), False), np.ones(1)
    prior = rule.place(Prior((Basis(kernel.stretched(0.5), X[:1]),), (Term(0, 0),), np.zeros(1)), precision)

    def renewed(stretch):
        moved = replace(prior, bases=(Basis(kernel.stretched(stretch), prior.bases[0].points),))
        return rule.renewed(Features(moved, X, NUMPY), precision)

    shorter, same, longer = map(renewed, (0.3, 0.5, 2.0))
    assert shorter.prior.sizes > same.prior.sizes == prior.sizes > longer.prior.sizes
    assert max(np.mean(own.residual) for own in (shorter, same, longer)) < 0.015
