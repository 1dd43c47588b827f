"""The plots draw the runs' own numbers, and refuse what they cannot draw."""

import subprocess
import sys

import matplotlib
import numpy as np
import pytest
import scipy.optimize
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import fastopt
from fastopt.plot import history, paths
from tests.problems import fit, regression, squares


@pytest.fixture(autouse=True)
def figures():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def bowl(x):
    return (x[0] - 1) ** 2 + 4 * x[1] ** 2


def run(fun=bowl, x0=(3.0, 2.0), **options):
    return fastopt.minimize(fun, x0, **{"return_all": True, "maxiter": 60, **options})


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_history_draws_each_run_under_its_method():
    results = run(), run(method="lion"), run(lr=0.1)
    ax = history(*results)
    assert legend(ax) == ["Adam, lr=auto", "Lion, lr=auto", "Adam, lr=0.1"]
    for line, res in zip(ax.lines, results, strict=True):
        assert_array_equal(line.get_data(), [res.history.step, res.history.fun])


def test_a_diamond_marks_where_the_finish_took_over():
    res, alone = run(), run(polish=False)
    own = res.nit - res.npolish
    assert 0 < own < res.nit
    (diamond,) = history(res, alone).collections
    assert_allclose(diamond.get_offsets(), [[own, res.history.fun[own - 1]]])
    marks = [tuple(mark.get_offsets()[0]) for mark in paths(bowl, res).collections]
    assert tuple(res.allvecs[own]) in marks


@pytest.mark.parametrize(
    ("runs", "names"),
    [
        ([{}, {"method": "lion"}], ["Adam", "Lion"]),
        ([{"method": "sgd"}, {"method": "momentum"}], ["SGD, momentum=0", "SGD, momentum=0.9"]),
        ([{"batch_size": 4}, {}], ["Adam, batch_size=4", "Adam, batch_size=8"]),
        ([{"schedule": "cosine"}, {}], ["Adam, schedule=cosine", "Adam"]),
        ([{"betas": (0.5, 0.9)}, {}], ["Adam, betas=(0.5, 0.9)", "Adam, betas=(0.9, 0.999)"]),
        ([{"maxiter": 9}, {}], ["Adam, 9 steps", "Adam, 20 steps"]),
        ([{}, {"rng": 1}], ["Adam, run 1", "Adam, run 2"]),
    ],
)
def test_runs_are_told_apart_by_what_differs(runs, names):
    assert legend(history(*(fit(**{"maxiter": 20, **options}) for options in runs))) == names


def test_a_stochastic_run_is_smoothed_and_has_its_validation_and_rate(tmp_path):
    held_out, path = regression(seed=1), tmp_path / "run.npz"
    res = fit(epochs=100, validation=lambda w: squares(w, *held_out)[0], checkpoint=path)
    for result in (res, fastopt.load(path)):
        ax = history(result, epochs=True)
        smooth, raw, validation, _ = (line.get_xydata().T for line in ax.lines)
        assert_allclose(raw, [res.history.step / 7, res.history.fun])
        assert smooth[1, 0] == raw[1, 0]
        assert smooth[1, 400:].std() < raw[1, 400:].std() / 4
        assert smooth[1, 400:].mean() == pytest.approx(raw[1, 400:].mean(), rel=0.02)
        assert_allclose(validation, [np.arange(101), res.validation.fun])
        assert legend(ax) == ["Adam", "validation"]
        panel = ax.figure.axes[1]
        assert_array_equal(panel.lines[0].get_ydata(), res.history.lr)
        assert (panel.get_xlabel(), panel.get_ylabel()) == ("epoch", "rate")
    assert_array_equal(history(res, smooth=False).lines[0].get_ydata(), res.history.fun)


def test_the_rate_goes_where_it_is_asked_for():
    assert len(history(run(), rate=False).figure.axes) == 1
    figure, (left, right) = pyplot.subplots(1, 2)
    history(run(), ax=left, rate=right)
    assert (len(figure.axes), len(right.lines)) == (2, 1)
    assert len(history(run(), ax=left, rate=True).figure.axes) == 3


@pytest.mark.parametrize(("offset", "scale"), [(0, "log"), (-1, "linear"), (1000, "linear")])
def test_history_is_logarithmic_only_where_that_helps(offset, scale):
    assert history(run(lambda x: bowl(x) + offset)).get_yscale() == scale


def test_history_keeps_an_earlier_negative_curve_in_sight():
    ax = history(run(lambda x: bowl(x) - 1))
    assert history(run(), ax=ax).get_yscale() == "linear"


def test_history_of_a_run_with_no_steps_is_empty():
    assert history(run(maxiter=0)).lines[0].get_xydata().size == 0


@pytest.mark.parametrize("draw", [history, lambda *r, **k: paths(bowl, *r, **k)])
def test_labels_and_axes_are_the_users(draw):
    _, ax = pyplot.subplots()
    assert draw(run(), run(), labels=["a", "b"], ax=ax) is ax
    assert legend(ax) == ["a", "b"]
    assert len(pyplot.get_fignums()) == 1


def test_paths_draws_the_iterates_of_fastopt_and_of_scipy():
    results = run(), scipy.optimize.minimize(bowl, [-2, 1], options={"return_all": True})
    ax = paths(bowl, *results)
    for line, res in zip(ax.lines, results, strict=True):
        assert_array_equal(line.get_xydata(), res.allvecs)
        assert all(ax.viewLim.contains(*point) for point in res.allvecs)


@pytest.mark.parametrize(
    ("fun", "x0", "options"),
    [
        (bowl, [3.0, 2.0], {}),
        (bowl, [1.0, 0.0], {}),
        (bowl, np.float32([[3], [2]]), {}),
        (lambda p: bowl([p["a"], p["b"]]), {"a": 3.0, "b": 2.0}, {}),
        (lambda z: bowl([z.real, z.imag]), 3 + 2j, {}),
        (lambda x: (bowl(x), [2 * x[0] - 2, 8 * x[1]]), [3.0, 2.0], {"jac": True}),
    ],
    ids=["vector", "still", "column", "dict", "complex", "with gradient"],
)
def test_contours_are_level_sets_of_fun(fun, x0, options):
    contours = paths(fun, run(fun, x0, **options)).collections[0]
    assert len(contours.levels) > 10
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(bowl(path.vertices.T), level, rtol=0.1)


def test_paths_evaluates_with_args_and_only_inside_the_limits():
    seen = []

    def fun(x, record):
        record.append(x)
        return bowl(x)

    ax = paths(fun, run(), args=(seen,), limits=[(0, 4), (-1, 3)])
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 4), (-1, 3))
    assert_array_equal([np.min(seen, axis=0), np.max(seen, axis=0)], [[0, -1], [4, 3]])


def test_paths_leaves_out_where_fun_is_not_finite():
    ax = paths(lambda x: np.sum(x - np.log(x)), run(), limits=[(-2, 4), (-2, 4)])
    assert min(path.vertices.min() for path in ax.collections[0].get_paths()) > 0


def test_a_diverged_run_can_be_drawn():
    res = run(method="gd", lr=10, maxiter=1000, jac=lambda x: [2 * x[0] - 2, 8 * x[1]])
    assert res.status == 3
    for ax in (history(res), paths(bowl, res)):
        ax.figure.canvas.draw()
        assert np.isfinite(ax.axis()).all()


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: history(), TypeError, "at least one"),
        (lambda: history([run(), run()]), TypeError, "its own argument"),
        (lambda: history(scipy.optimize.minimize(bowl, [0, 1])), ValueError, "fastopt.minimize"),
        (lambda: history(run(), labels=["a", "b"]), ValueError, "2 labels for 1"),
        (lambda: paths(run(), run()), TypeError, "fun must be"),
        (lambda: paths(bowl, run(), run(return_all=False)), ValueError, "2 .* return_all=True"),
        (lambda: paths(bowl, run(x0=[1, 2, 3])), ValueError, "two parameters, not 3"),
        (lambda: paths(bowl, run(), limits=(0, 1)), ValueError, "limits"),
        (lambda: paths(bowl, run(), limits=[(1, 0), (0, 1)]), ValueError, "limits"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, error, message):
    with pytest.raises(error, match=message):
        draw()
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"fastopt\[plot\]"):
        history(run())


def test_importing_fastopt_gives_plot_but_does_not_load_matplotlib():
    script = "import sys, fastopt; fastopt.plot.history; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
