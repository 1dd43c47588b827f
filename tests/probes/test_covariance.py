"""The covariance of the rows' gradients, and the Hessian that is made from it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastopt._probes.covariance import Moments, Root, least_curvature, measure_scale

RNG = np.random.default_rng(0)
GRADIENTS = RNG.normal(size=(60, 4)) @ RNG.normal(size=(4, 4)) * [1e-6, 1, 1e6, 1] + 3


def covariance_of(gradients, rows=1, **options):
    moments = Moments(gradients.shape[1], 1e-11, **options)
    for g, count in zip(gradients, np.broadcast_to(rows, len(gradients)), strict=True):
        moments.add(g, count)
    return moments.covariance()


def test_the_samples_give_numpys_weighted_covariance():
    rows = RNG.integers(1, 9, 60)
    expected = np.cov(GRADIENTS.T, aweights=rows, ddof=0) * rows.sum() / 59
    covariance = covariance_of(GRADIENTS, rows)
    assert_allclose(covariance.samples.T @ covariance.samples, expected, rtol=1e-6)
    assert_allclose(covariance.variances, expected.diagonal(), rtol=1e-6)
    assert_allclose(Root(covariance, 0.5).inverse(), np.linalg.inv(expected + np.eye(4) / 2), 1e-4)


def test_a_diagonal_keeps_two_sums_with_the_right_trace():
    covariance = covariance_of(RNG.normal(0, 2, (30, 2000)))
    assert (covariance.dense, len(covariance.samples)) == (False, 2)
    assert np.sum(covariance.samples**2) / 2000 == pytest.approx(4, rel=0.1)


def test_constant_and_repeated_entries_are_redundant():
    gradients = np.c_[GRADIENTS, np.full(60, 0.1), GRADIENTS[:, 1] - GRADIENTS[:, 3]]
    assert_array_equal(Root(covariance_of(gradients)).redundant, [0, 0, 0, 0, 1, 1])


def test_a_batch_gives_the_scale_and_a_penaltys_curvature():
    gradients = np.c_[GRADIENTS[:, [1, 3]], GRADIENTS[:, 1] + GRADIENTS[:, 3]]
    covariance = covariance_of(gradients)
    hessian = np.cov(gradients.T) / 7 + 1e-4 * np.eye(3)

    def secant(step):
        return step, hessian @ step

    assert_allclose(least_curvature(covariance, secant, np.ones(3)), 1e-4, rtol=1e-6)
    scale = measure_scale(Root(covariance), covariance.samples[0], secant, 1e-3)
    assert scale == pytest.approx(7, rel=0.01)
