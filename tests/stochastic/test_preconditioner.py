"""Raw features: the change of variables alone, and the runs that need it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

from fastopt._probes.covariance import DENSE
from fastopt._stochastic import scaling
from fastopt._stochastic.preconditioner import UNEVEN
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
    options = {"polish": False, **options}
    return descend(fun, **{"x0": np.zeros(X.shape[1]), "data": (X, y), "rng": 0, **options})


def whiten(X, free):
    return scaling.whiten(scaling.second_moment(gradients(X), BATCH, ROUNDING), free)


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
    basis = whiten(X, np.ones(X.shape[1], bool))
    assert np.linalg.cond(basis.pull(X)) < 5
    z = np.arange(1.0, X.shape[1] + 1)
    assert_allclose(basis.coordinates(basis.push(z)), z)


def test_a_variable_that_is_not_free_is_only_scaled():
    X, free = RAW["offsets"], np.arange(21) % 2 == 0
    basis = whiten(X, free)
    assert_array_equal(basis.matrix[~free], np.eye(21)[~free])
    assert_array_equal(basis.inverse[~free], np.eye(21)[~free])


@EACH_RAW
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_raw_features_reach_the_least_loss(X, start):
    res = fit(X, targets(X), x0=np.full(X.shape[1], start))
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
    assert (fun.points >= 0).all()
    assert (fun.points <= upper).all()
    assert res.fun < 1.002 * optimize.lsq_linear(X, targets(X), (0, upper), "bvls").cost / ROWS


@pytest.mark.parametrize("mix", [[1, 0, 0], [1, 1, -1]], ids=["two", "four"])
def test_columns_that_are_nearly_dependent_are_told_apart(mix):
    X, y = Z[:, :10].copy(), Z[:, 0] + Z[:, 5] + NOISE
    X[:, 0] = X[:, 1:4] @ mix + 1e-3 * Z[:, 0]
    assert excess(fit(X, y).x, X, y) < 1 / ROWS


def logistic_curve(p, t):
    share = special.expit(p[3] * (t - p[2]))
    slope = (p[1] - p[0]) * share * (1 - share)
    return p[0] + (p[1] - p[0]) * share, [1 - share, share, -slope * p[3], slope * (t - p[2])]


def decay(p, t):
    left = np.exp(-p[1] * t)
    return p[0] * left + p[2], [left, -p[0] * t * left, np.ones_like(t)]


def line_on_a_slope(p, t):
    u = (t - p[1]) / p[2]
    bell = np.exp(-(u**2) / 2)
    shift = p[0] * bell * u / p[2]
    return p[0] * bell + p[3] + p[4] * t, [bell, shift, shift * u, np.ones_like(t), t]


CURVES = {  # the model, the range of t, the truth and the start
    "logistic": (logistic_curve, (-10, -4), [1500, 52000, -6.5, 1.3], [0, 40000, -7, 2]),
    "decay": (decay, (0, 2000), [5000, 0.003, 200], [1000, 0.001, 0]),
    "spectral line": (line_on_a_slope, (600, 700), [9000, 656, 3, 100, 0.5], [5000, 652, 6, 0, 0]),
}


def curve_fit(name):
    """The options of the fit, and a function that gives a point's standard errors."""
    model, span, truth, start = CURVES[name]
    t = np.random.default_rng(0).uniform(*span, ROWS)
    y = model(truth, t)[0] + 1000 * NOISE

    def fun(p, t, y):
        curve, columns = model(p, t)
        return np.mean((curve - y) ** 2) / 2, np.array(columns) @ (curve - y) / len(y)

    least = optimize.least_squares(lambda p: model(p, t)[0] - y, truth, x_scale="jac").cost / ROWS
    options = {"fun": fun, "x0": np.array(start, float), "data": (t, y)}
    return options, lambda p: np.sqrt(abs(fun(p, t, y)[0] / least - 1) * ROWS)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CURVES)
def test_each_parameter_of_a_curve_steps_in_its_own_size(name, seed):
    options, errors = curve_fit(name)
    res = fit(**options, maxiter=2000, rng=seed)
    assert errors(res.x) < 2
    assert res.nfev < 1.25 * res.nit


@pytest.mark.parametrize("columns", [20, 300, 2 * DENSE])
def test_a_well_scaled_problem_pays_only_for_the_first_rate(columns):
    X = np.random.default_rng(0).normal(size=(ROWS, columns))
    res, given = fit(X, targets(X), epochs=10), fit(X, targets(X), epochs=10, lr=0.1)
    assert not is_whitened(res)
    assert res.nfev < given.nfev + 25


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
        assert not is_whitened(res)
        assert res.fun < 0.006


def test_a_variational_fit_finds_spreads_of_unlike_sizes():
    spread = np.geomspace(0.01, 10, 4)

    def divergence(p, noise):
        step = np.exp(p[4:]) * noise
        z = (p[:4] + step) / spread - 3
        g = np.r_[(z / spread).mean(0), (z / spread * step).mean(0) - 1]
        return np.sum(z**2) / (2 * len(z)) - p[4:].sum(), g

    options = {"batches": lambda rng: rng.normal(size=(8, 4)), "maxiter": 3000, "rng": 0}
    res = descend(divergence, np.zeros(8), **options)
    assert_allclose(np.exp(res.x[4:]), spread, rtol=0.15)


@pytest.mark.parametrize(
    "name", ["adam", "float32", "lazy", "list", "a bound on the slope", "decay"]
)
def test_a_whitened_run_resumes_bit_for_bit(name):
    options = {**(curve_fit(name)[0] if name in CURVES else VARIATIONS[name]), "maxiter": 400}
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


def test_and_one_that_is_interrupted_while_it_measures_again():
    options = {**curve_fit("decay")[0], "maxiter": 400}
    fun = options.pop("fun")
    whole, early = fit(fun=fun, **options), fit(fun=fun, callback=stop_at(8), **options)
    scales = (res.state.parts["preconditioner"]["scale"] for res in (whole, early))
    assert not np.array_equal(*scales)
    for call in range(60, 300, 7):
        with pytest.raises(KeyboardInterrupt) as caught:
            fit(fun=Spy(fun, call), **options)
        res = fit(fun=fun, state=caught.value.result.state, **options)
        assert_same_run(res, whole, counts=False)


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
