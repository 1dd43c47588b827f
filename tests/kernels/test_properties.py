"""Methods × types × layouts × sizes × options, drawn at random, against the reference."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_array_equal

import fastopt
from tests.reference import CASES, Reference, assert_matches, normal

seeded = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

cases = st.sampled_from(CASES)
dtypes = st.sampled_from(["float32", "float64", "complex64", "complex128"])
rngs = st.integers(0, 2**32).map(np.random.default_rng)
# Small shapes, and lengths around a block of the passes and around the first that is shared out.
shapes = array_shapes(max_dims=3, max_side=9) | st.sampled_from(
    [(511,), (513,), (2, 512), (32_767,), (181, 183)]
)
penalties = {"weight_decay": st.floats(0, 0.5), "l1": st.floats(0, 1, width=16)}
extras = st.fixed_dictionaries(
    {},
    optional={
        **penalties,
        "clip_norm": st.floats(0.5, 200),
        "bounds": st.sampled_from([(-0.5, 0.25), (0.0, np.inf), (-np.inf, -1.0), (0.5, 0.5)]),
    },
)
factors = st.lists(st.sampled_from([1.0, 0.0, 0.3, 2.0]), min_size=1, max_size=8)


@seeded
@given(cases, dtypes, shapes, extras, factors, st.booleans(), rngs)
def test_optimizer_follows_the_reference(laid_out, case, dtype, shape, options, factors, rows, rng):
    x0 = normal(rng, shape, dtype)
    x, reference = laid_out(x0), Reference(x0, case, **options)
    opt = fastopt.Optimizer(x, case.method, schedule=factors.__getitem__, **case.options | options)
    for factor in factors:
        g = normal(rng, shape, dtype)
        chosen = np.flatnonzero(rng.random(len(x)) < 0.5) if rows else ...
        given = laid_out(g) if rng.random() < 0.5 else g
        opt.step(fastopt.Rows(chosen, given[chosen]) if rows else given)
        assert_matches(x, reference.step(g, factor, chosen))


@seeded
@given(cases, dtypes, shapes, extras, factors, rngs)
def test_minimize_follows_the_reference(laid_out, case, dtype, shape, options, factors, rng):
    x0, *gradients = normal(rng, (len(factors) + 1, *shape), dtype)
    start = x0.view(x0.real.dtype).clip(*options.get("bounds", (None, np.inf))).view(dtype)
    reference = Reference(start, case, **options)
    res = fastopt.minimize(
        lambda x, g: (0.0, g),
        laid_out(x0),
        method=case.method,
        jac=True,
        batches=[laid_out(g) for g in gradients],
        epochs=1,
        schedule=factors.__getitem__,
        **case.options | options,
    )
    assert res.x.dtype == dtype
    assert_matches(res.x, list(map(reference.step, gradients, factors))[-1])


@seeded
@given(cases, dtypes, shapes, st.fixed_dictionaries({}, optional=penalties), st.data(), rngs)
def test_cutting_an_array_into_several_changes_no_bit(case, dtype, shape, options, data, rng):
    whole, *gradients = normal(rng, (4, np.prod(shape)), dtype)
    cuts = sorted(data.draw(st.lists(st.integers(0, whole.size), max_size=20)))
    parts = [part.copy() for part in np.split(whole, cuts)]
    one, many = (
        fastopt.Optimizer(x, case.method, **case.options | options) for x in (whole, parts)
    )
    for g in gradients:
        one.step(g)
        many.step(np.split(g, cuts))
    assert_array_equal(np.concatenate(parts), whole)


@settings(seeded, max_examples=150)
@given(cases, st.sampled_from([32, 64]), st.data())
def test_any_gradient_is_refused_or_leaves_no_nan(case, width, data):
    x = np.ones(3, f"float{width}")
    opt = fastopt.Optimizer(x, case.method, **case.options)
    numbers = st.floats(-(2.0 ** (2 * width)), 2.0 ** (2 * width)) | st.floats(width=width)
    for g in data.draw(st.lists(st.tuples(numbers, numbers, numbers), min_size=1, max_size=6)):
        before = x.copy()
        try:
            opt.step(g)
        except FloatingPointError:
            assert not np.all(np.abs(g) < 1e18)
            assert_array_equal(x, before)
        assert not np.isnan(x).any()
