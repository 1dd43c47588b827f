"""Raw features: the change of variables alone, and the runs that need it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

from fastopt._stochastic import scaling
from fastopt._stochastic.preconditioner import MOST, UNEVEN
from fastopt.objectives import Linear
from tests.problems import NAMES, Spy, assert_same_run, descend, squares, stop_at, value_of
from tests.state.test_resume import ctrl_c_at

ROWS, BATCH, ROUNDING = 4000, 128, 1e-11
RNG = np.random.default_rng(0)
Z, NOISE = RNG.normal(size=(ROWS, 20)), RNG.normal(0, 0.1, ROWS)
LEVELS = np.eye(20)[RNG.zipf(2.5, ROWS).clip(max=20) - 1]


def with_ones(*columns):
    return np.column_stack([np.ones(ROWS), *columns])


YEARS = with_ones(RNG.integers(1990, 2021, ROWS))
RAW = {
    "years": YEARS,
    "time stamps": with_ones(1.7e9 + 1e7 * Z[:, 0], Z[:, 1:3]),
    "units": with_ones(Z * np.geomspace(1e-4, 1e4, 20)),
    "offsets": with_ones(Z + 5),
    "outliers": with_ones(100 * Z[:, :2] / Z[:, 2:4], Z[:, 4]),
    "rare and redundant": with_ones(LEVELS, 1e3 * (Z[:, 0] + 4)),
}
EACH_RAW = pytest.mark.parametrize("X", RAW.values(), ids=RAW)
Y = 3 * YEARS[:, 1] + NOISE


def targets(X):
    return 5 + ((X - X.mean(axis=0)) / X.std(axis=0).clip(0.5e-4)).sum(axis=1) + NOISE


def gradients(X, count=100):
    y, batches = targets(X), np.random.default_rng(1).integers(ROWS, size=(count, BATCH))
    return np.array([-X[rows].T @ y[rows] for rows in batches])


def excess(w, X, y):
    scaled = X / abs(X).max(axis=0).clip(1e-9)
    return squares(w, X, y)[0] / squares(np.linalg.lstsq(scaled, y)[0], scaled, y)[0] - 1


def fit(X=YEARS, y=Y, fun=squares, **options):
    return descend(fun, **{"x0": np.zeros(X.shape[1]), "data": (X, y), "rng": 0, **options})


def is_whitened(res):
    return res.state.parts["preconditioner"]["scale"].size > 0


@EACH_RAW
def test_raw_features_show_in_a_few_gradients(X):
    assert scaling.spread(gradients(X, 32), BATCH, ROUNDING) > UNEVEN + X.shape[1] / 2


@pytest.mark.parametrize("X", [with_ones(Z), with_ones(LEVELS, Z), np.c_[Z, Z, 0 * Z]])
def test_rare_and_redundant_features_are_no_bad_scaling(X):
    assert scaling.spread(gradients(X, 32), BATCH, ROUNDING) < UNEVEN


@pytest.mark.parametrize("name", ["years", "time stamps", "units", "offsets"])
def test_the_basis_whitens_the_features(name):
    X = RAW[name]
    basis = scaling.whiten(gradients(X), BATCH, np.ones(X.shape[1], bool), ROUNDING)
    assert np.linalg.cond(basis.pull(X)) < 5
    z = np.arange(1.0, X.shape[1] + 1)
    assert_allclose(basis.coordinates(basis.push(z)), z)


def test_a_variable_that_is_not_free_is_only_scaled():
    X, free = RAW["offsets"], np.arange(21) % 2 == 0
    basis = scaling.whiten(gradients(X), BATCH, free, ROUNDING)
    assert_array_equal(basis.matrix[~free], np.eye(21)[~free])
    assert_array_equal(basis.inverse[~free], np.eye(21)[~free])


@EACH_RAW
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_raw_features_reach_the_least_loss(X, start):
    res = fit(X, targets(X), x0=np.full(X.shape[1], start))
    assert res.success, res.message
    assert excess(res.x, X, targets(X)) < 0.02


def draw(rng):
    rows = rng.integers(ROWS, size=64)
    return YEARS[rows], Y[rows]


PIECES = [(YEARS[k::32], Y[k::32]) for k in range(32)]
VARIATIONS = {
    **{method: {"method": method} for method in NAMES if method != "gd"},
    "float32": {"x0": np.zeros(2, np.float32)},
    "compiled": {"fun": Linear("squared")},
    "huber": {"fun": Linear("huber")},
    "lazy": {"fun": Linear("squared"), "X": sparse.csr_matrix(YEARS), "method": "sgd"}
    | {"batch_size": 1},
    "differences": {"fun": value_of(squares), "jac": None},
    "sequential": {"sampling": "sequential"},
    "list": {"data": None, "batches": PIECES, "epochs": 60},
    "function": {"data": None, "batches": draw, "maxiter": 2000},
    "maxfev": {"maxfev": 1000},
    "a bound on the slope": {"bounds": [(None, None), (0, 10)]},
    "l1 on the slope": {"fun": Linear("squared", intercept=True), "X": YEARS[:, 1:], "l1": 1e-3}
    | {"x0": np.zeros(2)},
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_a_column_of_years_gets_its_slope(name):
    res = fit(**VARIATIONS[name])
    assert res.success, res.message
    assert res.x[0 if name.startswith("l1") else 1] == pytest.approx(3, abs=0.005)


@pytest.mark.parametrize("inside", [True, False])
def test_a_ridge_penalty_on_small_features_is_allowed_for(inside):
    X, y = RAW["units"], targets(RAW["units"]) > 5
    model, scale = Linear("logistic", l2=0.01), 1 / np.hypot(abs(X).mean(axis=0), 0.1)
    least = optimize.minimize(lambda z: model(z * scale, X, y)[0], np.zeros(21)).fun
    res = fit(X, y, model) if inside else fit(X, y, Linear("logistic"), weight_decay=0.01)
    assert model(res.x, X, y)[0] < 1.002 * least


@pytest.mark.parametrize("seed", range(4))
def test_softmax_with_its_redundant_class_is_whitened_too(seed):
    X, labels = RAW["time stamps"], np.argmax(Z[:, :3] + Z[:, 3:6], axis=1)
    model, w = Linear("softmax"), np.zeros((4, 3))
    least = descend(model, w, data=(with_ones(Z[:, :3]), labels), batch_size=ROWS).fun
    assert fit(X, labels, model, x0=w, rng=seed).fun < 1.002 * least


def test_bounds_everywhere_allow_a_scaling_and_hold_exactly():
    X, fun = RAW["units"], Spy(squares)
    upper = np.where(np.arange(21) % 3, 10, 0.5) / X.std(axis=0).clip(1e-4)
    res = fit(X, targets(X), fun, bounds=[(0, high) for high in upper])
    assert res.success, res.message
    assert (fun.points >= 0).all()
    assert (fun.points <= upper).all()
    assert res.fun < 1.002 * optimize.lsq_linear(X, targets(X), (0, upper), "bvls").cost / ROWS


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": (-1e4, 1e4)},
        {"X": np.c_[YEARS, RNG.normal(size=(ROWS, MOST))], "epochs": 10},
        {"maxfev": 120},
    ],
    ids=["bounds", "too many", "too few calls"],
)
def test_scaling_that_cannot_be_mended_is_named(options):
    res = fit(**options)
    assert res.status == 2
    assert "badly scaled" in res.message


WIDE = np.random.default_rng(2).normal(size=(ROWS, MOST + 40))
WIDE_Y = WIDE @ np.random.default_rng(3).normal(0, 0.05, MOST + 40) + NOISE
UNMENDED = {
    "units": {"X": with_ones(WIDE * np.geomspace(1, 200, MOST + 40)), "y": WIDE_Y + 1},
    "a shared offset": {"X": with_ones(WIDE + 30), "y": WIDE_Y},
    "loose bounds": {"X": with_ones(WIDE + 30), "y": WIDE_Y, "bounds": (-100, 100)},
    "decoupled decay": {"method": "adamw", "weight_decay": 1e-4, "y": Y - 6000},
    "float32": {"X": with_ones(1.7e9 + 1e4 * Z[:, 0]).astype(np.float32)}
    | {"y": (Z[:, 0] + NOISE).astype(np.float32), "x0": np.zeros(2, np.float32)},
}


@pytest.mark.parametrize("name", UNMENDED)
def test_milder_scaling_is_named_if_it_held_the_loss_up(name):
    res = fit(**UNMENDED[name])
    assert res.status == 2
    assert "badly scaled" in res.message


@pytest.mark.parametrize("epochs", [1, 60])
def test_but_not_if_it_did_no_harm_or_the_run_was_only_short(epochs):
    X, fun = WIDE * np.geomspace(1, 10, MOST + 40), Spy(squares)
    res = fit(X, WIDE_Y, fun, epochs=epochs)
    assert res.success, res.message
    assert_array_equal(fun.points[-1], res.x)


def test_a_nonlinear_fit_on_raw_inputs_is_no_false_success():
    def power_law(p, t, y):
        curve = t ** p[1]
        r = p[0] * curve - y
        return r @ r / len(r), 2 * np.array([r @ curve, p[0] * r @ (curve * np.log(t))]) / len(r)

    t = 2000 + 400 * Z[:, 0]
    res = descend(power_law, np.ones(2), data=(t, 900 * t**0.5 + 1000 * NOISE), rng=0)
    assert res.fun < 1.1e4 or "badly scaled" in res.message


def test_nor_is_a_run_that_ends_above_the_loss_at_zero():
    X = with_ones(50 + 10 * Z[:, 0])
    counts = np.random.default_rng(0).poisson(np.exp(0.02 * X[:, 1]))
    res = fit(X, counts, Linear("poisson"), x0=np.ones(2))
    assert res.fun < 0.1 or "badly scaled" in res.message


@pytest.mark.parametrize("columns", [20, 300, 2 * MOST])
def test_a_well_scaled_problem_pays_only_for_the_first_rate(columns):
    X = np.random.default_rng(0).normal(size=(ROWS, columns))
    res, given = fit(X, targets(X), epochs=10), fit(X, targets(X), epochs=10, lr=0.1)
    assert res.success
    assert not is_whitened(res)
    assert res.nfev < given.nfev + 25


def test_a_large_network_is_not_evaluated_near_zero():
    def network(p, X, y):
        assert abs(p["in"]).max() > 1e-6
        hidden = np.tanh(X @ p["in"])
        r = ((hidden @ p["out"])[:, 0] - y) / len(y)
        back = np.outer(r, p["out"]) * (1 - hidden**2)
        return r @ r * len(y) / 2, {"in": X.T @ back, "out": (r @ hidden)[:, None]}

    weights = 0.1 * np.random.default_rng(0).normal(size=(21, 50))
    x0 = {"in": weights[1:], "out": weights[:1].T}
    assert fit(Z + 1, np.tanh(Z[:, 0]), network, x0=x0, epochs=10).success


def test_a_networks_uneven_layers_are_left_alone():
    def network(p, X, y):
        hidden = np.tanh(X @ p["in"])
        r = (hidden @ p["out"] + p["bias"] - y) / len(y)
        back = np.outer(r, p["out"]) * (1 - hidden**2)
        return r @ r * len(y) / 2, {"in": X.T @ back, "out": r @ hidden, "bias": r.sum()}

    for width in 5, 50:
        small = 1e-4 * np.random.default_rng(0).normal(size=(21, width))
        x0 = {"in": small[1:], "out": small[0], "bias": 0.0}
        res = fit(Z, np.tanh(Z[:, 0]) + NOISE, network, x0=x0)
        assert res.success
        assert not is_whitened(res)
        assert res.fun < 0.006


def test_so_are_scales_that_change_with_x():
    spread = np.geomspace(0.01, 10, 4)

    def divergence(p, noise):
        step = np.exp(p[4:]) * noise
        z = (p[:4] + step) / spread - 3
        g = np.r_[(z / spread).mean(0), (z / spread * step).mean(0) - 1]
        return np.sum(z**2) / (2 * len(z)) - p[4:].sum(), g

    options = {"batches": lambda rng: rng.normal(size=(8, 4)), "maxiter": 3000, "rng": 0}
    res = descend(divergence, np.zeros(8), **options)
    assert not is_whitened(res)
    assert_allclose(np.exp(res.x[4:]), spread, rtol=0.15)


@pytest.mark.parametrize("name", ["adam", "float32", "lazy", "list", "a bound on the slope"])
def test_a_whitened_run_resumes_bit_for_bit(name):
    options = {**VARIATIONS[name], "maxiter": 400}
    whole, res = fit(**options), None
    for step in 1, 8, 33, 100, 101, 250:
        res = fit(state=res and res.state, callback=stop_at(step), **options)
    assert is_whitened(whole)
    assert_same_run(fit(state=res.state, **options), whole)


def test_so_does_one_that_is_interrupted_at_any_evaluation():
    whole = fit(maxiter=160)
    for call in range(1, whole.nfev, 3):
        with pytest.raises(KeyboardInterrupt) as caught:
            fit(fun=Spy(squares, call), maxiter=160)
        assert_same_run(fit(state=caught.value.result.state, maxiter=160), whole, counts=False)


def test_and_one_that_meets_ctrl_c_at_any_moment():
    options = {"maxiter": 50, "callback": id}  # so that no stretch depends on the clock
    fit(**options)
    with ctrl_c_at(None) as places:
        whole = fit(**options)
    end = next(k for k, (code, _) in enumerate(places) if code.co_name == "conclude")
    first = {place: k for k, place in reversed(list(enumerate(places[:end], 1)))}
    last = {place: k for k, place in enumerate(places[:end], 1)}
    ours = [place for place in last if "_stochastic" in place[0].co_filename]
    for moment in {moments[place] for place in ours for moments in (first, last)}:
        with ctrl_c_at(moment), pytest.raises(KeyboardInterrupt) as caught:
            fit(**options)
        assert_same_run(fit(state=caught.value.result.state, **options), whole, counts=False)


@pytest.mark.parametrize("seed", range(3))
def test_the_greatest_fall_within_bounds_is_scipys(seed):
    rng = np.random.default_rng(seed)
    A, slope = rng.normal(size=(9, 6)), rng.normal(size=6)
    low, high = -rng.random(6) / 5, np.where(rng.random(6) < 0.5, np.inf, 0.1)
    least = optimize.minimize(
        lambda z: slope @ z + np.sum((A @ z) ** 2) / 2, np.zeros(6), bounds=np.c_[low, high]
    )
    fall = scaling.greatest_fall(A.T @ A, slope, low, high)
    assert fall == pytest.approx(-least.fun, rel=1e-5)
