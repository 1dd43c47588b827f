"""The curvature models alone, against the textbook's formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LbfgsInvHessProduct

from fastopt._exact.bfgs import DenseBFGS
from fastopt._exact.iterate import Iterate
from fastopt._exact.lbfgs import LimitedBFGS
from fastopt._input.box import Box


def path(n, steps):
    """Random points on a quadratic, each with its value and gradient."""
    rng = np.random.default_rng(0)
    weights, u = rng.uniform(1, 9, n), rng.normal(size=n) / np.sqrt(n)
    for x in rng.normal(size=(steps + 1, n)):
        g = weights * x + u * (u @ x)
        yield x, g @ x / 2, g


def bfgs(H, s, y, trend=1):
    V = np.eye(s.size) - np.outer(y, s) / (s @ y)
    return V.T @ H @ V + np.outer(s, s) / (trend * s @ y)


def matrix(model, n):
    return -np.array([model.step(row) for row in np.eye(n)])


def test_the_first_step_is_half_of_the_variables_sizes():
    x, g = np.array([3e6, -2e-6]), np.array([1e-6, 1e6])
    model = DenseBFGS(Iterate(2))
    model.begin(x, 1, g, abs(x))
    assert_allclose(-model.step(g) / abs(x), [1 / 2, 1 / 3])


def test_the_dense_model_is_bfgs_on_a_quadratic():
    (x, f, g), *rest = path(7, 12)
    model = DenseBFGS(Iterate(7))
    H = np.diag(model.begin(x, f, g, abs(x)))
    for new in rest:
        model.move(*new)
        H, (x, _, g) = bfgs(H, new[0] - x, new[2] - g), new
    assert_allclose(matrix(model, 7), H, rtol=1e-8, atol=1e-12)


def test_a_model_that_is_far_too_stiff_is_softened_fourfold():
    x, g = np.array([1.0, 2, 3]), np.array([101.0, 102, 103])
    model = DenseBFGS(Iterate(3))
    H = np.diag(model.begin(x, g @ g / 2, g, abs(x)))
    s = model.step(g)
    model.move(x + s, (g + s) @ (g + s) / 2, g + s, length=1)
    assert_allclose(matrix(model, 3), bfgs(4 * H, s, s))


def test_values_correct_the_curvature_as_in_yuans_update():
    model = DenseBFGS(Iterate(1))
    model.begin(np.array([2.0]), 16, np.array([32.0]), 2)
    model.move(np.array([1.0]), 1, np.array([4.0]))
    assert_allclose(matrix(model, 1), 1 / (2 * (16 - 1 - 4)))


def test_negative_curvature_is_not_learnt():
    model = DenseBFGS(Iterate(2))
    before = np.diag(model.begin(np.ones(2), -1, -np.ones(2), 1))
    model.move(np.full(2, 2.0), -4, np.full(2, -2.0))
    assert_allclose(matrix(model, 2), before)


def test_a_held_variable_leaves_the_inverse_over_the_others():
    (x, f, g), *rest = path(4, 6)
    model = DenseBFGS(
        Iterate(4, Box(np.array([-np.inf, -np.inf, -np.inf, -9]), np.full(4, np.inf)))
    )
    model.begin(x, f, g, abs(x))
    for new in rest:
        model.move(*new)
    H, (x, f, g) = matrix(model, 4), rest[-1]
    model.move(np.r_[x[:3], -9], f, np.r_[g[:3], 1e3])  # no curvature to learn, and pressed down
    assert_allclose(matrix(model, 4)[:3, :3], np.linalg.inv(np.linalg.inv(H)[:3, :3]))


@pytest.mark.parametrize(("n", "memory"), [(5, 3), (700, 1), (1031, 7), (40_001, 10)])
@pytest.mark.parametrize("solves", [True, False], ids=["solving between", "moving only"])
def test_limited_memory_is_the_two_loop_recursion_on_its_diagonal(n, memory, solves):
    (x, f, g), *rest = path(n, 13)
    model = LimitedBFGS(Iterate(n, memory=memory), memory)
    diagonal = model.begin(x, f, g, abs(x))
    D, S, Y = diagonal.copy(), [], []
    for new in rest:
        s, y, (x, _, g) = new[0] - x, new[2] - g, new
        model.move(*new)
        if solves:
            model.step(g)
        ratio = (y * D) @ y / (s @ y)
        D = 1 / (ratio / D + y**2 / (s @ y) - ratio * (s / D) ** 2 / (s / D @ s))
        S, Y = [*S, s][-memory:], [*Y, y][-memory:]
    assert_allclose(diagonal, D, rtol=1e-9)
    root = np.sqrt(D)
    expected = -root * LbfgsInvHessProduct(S / root, Y * root).matvec(root * g)
    assert_allclose(model.step(g), expected, rtol=1e-7, atol=1e-10)
