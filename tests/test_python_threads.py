"""Runs in several Python threads at once. A free-threaded Python has no GIL to keep them apart."""

import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import LinearConstraint, rosen, rosen_der

import fastopt
from fastopt.sklearn import LinearClassifier

THREADS = 4
rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 5))
LABELS = (X @ rng.normal(size=5) > rng.logistic(size=2000)).astype(float)
T = np.linspace(0, 4, 16)
CURVES = 3 * np.exp(-rng.uniform(0.5, 2, (100, 1)) * T) + 0.01 * rng.normal(size=(100, 16))
MODEL, METHOD = fastopt.objectives.Linear("logistic", l2=1e-3), fastopt.Adam()


def squares(p, X, y):
    r = X @ p["w"] + p["b"] - y
    return r @ r / len(y), {"w": 2 * r @ X / len(y), "b": 2 * r.mean()}


def decay(t, a, b):
    return a * np.exp(-b * t)


def misfits(x, y):
    return ((decay(T, x[:, :1], x[:, 1:]) - y) ** 2).sum(axis=1)


def own_loop(k):
    x = np.full(50, 0.1 * k)
    opt = fastopt.Optimizer(x, METHOD, lr="auto")
    for _ in range(200):
        opt.step(rosen_der(x))
    return x


def train(k, **options):
    start = {"w": np.zeros(5), "b": 0.0}
    return fastopt.minimize(squares, start, jac=True, data=(X, LABELS), rng=k, **options).x["w"]


def stream(k):
    model = LinearClassifier()
    for rows in np.array_split(np.arange(k, 2000), 5):
        model.partial_fit(X[rows], LABELS[rows], classes=[0, 1])
    return model.coef_


JOBS = {
    "exact": lambda k: fastopt.minimize(rosen, np.full(5, -k), jac=rosen_der, method=METHOD).x,
    "differences": lambda k: fastopt.minimize(rosen, [-k, 1], method="lbfgs").x,
    "constraints": lambda k: (
        fastopt.minimize(rosen, [0, 0], constraints=LinearConstraint([1, 1], k, k)).x
    ),
    "minibatches": lambda k: train(k, epochs=5),
    "finish on rows": train,
    "Optimizer": own_loop,
    "Linear": lambda k: fastopt.minimize(MODEL, np.zeros(5), data=(X, LABELS), rng=k).x,
    "fit": lambda k: LinearClassifier(l1=1e-3 * k).fit(X, LABELS).coef_,
    "partial_fit": stream,
    "curve_fit": lambda k: fastopt.curve_fit(decay, T, CURVES[k])[0],
    "many fits": lambda k: fastopt.curve_fit(decay, T, CURVES[k:])[0],
    "minimize_many": lambda k: fastopt.minimize_many(misfits, np.ones((100, 2)), data=k + CURVES).x,
}


def at_once(job):
    barrier = threading.Barrier(THREADS, timeout=60)

    def run(k):
        barrier.wait()
        return job(k)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_runs_that_share_their_inputs_give_the_bits_that_they_give_alone(job):
    for k, together in enumerate(at_once(job)):
        assert_array_equal(together, job(k))


def test_threads_may_share_a_model_whose_weights_are_not_yet_worked_out():
    model = LinearClassifier().partial_fit(X, LABELS, classes=[0, 1])
    for margins in at_once(lambda _: model.decision_function(X)):
        assert_array_equal(margins, model.decision_function(X))


def test_a_shared_optimizer_takes_each_step_whole_or_refuses_it():
    x, g = np.zeros(10), np.ones(10)
    opt = fastopt.Optimizer(x, "adagrad")

    def steps(_):
        taken = 0
        for turn in range(5000):
            try:
                opt.step(g)
                taken += 1
            except RuntimeError as error:
                assert "another thread" in str(error)
            if turn % 100 == 0:
                saved = opt.state.parts["update"]
                assert_array_equal(saved["v0"], saved["t"])
        return taken

    assert sum(at_once(steps)) == opt.state.parts["update"]["t"]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_the_gil_stays_off(fresh_python):
    code = """
        import sys, fastopt
        fastopt.minimize(lambda x: x @ x, [1.0])
        print(sys._is_gil_enabled())
    """
    assert fresh_python(code, PYTHON_GIL="").strip() == "False"
