"""Each example runs as a user would run it, and prints the right answer."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    """Run an example. Its lines "name: value" come back as a dict, and its stderr as "bar"."""

    def run(name, *arguments):
        done = subprocess.run(
            [sys.executable, "-W", "error::RuntimeWarning", EXAMPLES / f"{name}.py", *arguments],
            cwd=tmp_path,
            env={**os.environ, "MPLBACKEND": "agg", "PYTHONIOENCODING": "utf-8"},
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        lines = (line.partition(": ") for line in done.stdout.splitlines())
        return {"bar": done.stderr, **{name: value for name, _, value in lines}}

    return run


def vector(text):
    return np.array(text[text.index("[") + 1 : text.index("]")].split(), float)


def test_digits(run):
    printed = run("digits")
    assert float(printed["test accuracy"]) >= 0.96
    assert "100%" in printed["bar"]


def test_fashion_mnist_learns_from_files_in_that_format(run, tmp_path):
    rng = np.random.default_rng(0)
    patterns = rng.integers(128, size=(10, 784))
    for part in ("train", "t10k"):
        labels = rng.integers(10, size=1000, dtype=np.uint8)
        images = (patterns[labels] + rng.integers(128, size=(1000, 784))).astype(np.uint8)
        for name, header, array in (("images-idx3", 16, images), ("labels-idx1", 8, labels)):
            content = gzip.compress(bytes(header) + array.tobytes(), 1)
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(content)
    assert float(run("fashion_mnist", tmp_path)["test accuracy"]) >= 0.99


def test_curve_fit(run, tmp_path):
    printed = run("curve_fit")
    truth = {"height": 2.5, "damping": 0.3, "frequency": 2.0, "floor": 0.5}
    for name, value in truth.items():
        found, error = map(float, printed[name].split("+-"))
        assert abs(found - value) < 3 * error < 0.3 * value
    assert imread(tmp_path / "curve_fit.png").std() > 0


def test_matrix_factorisation(run):
    printed = run("matrix_factorisation")
    assert float(printed["error on new ratings"]) < 1.2 * float(printed["noise in the ratings"])


def test_variational_inference(run):
    printed = run("variational_inference")
    for name in ("mean", "sd"):
        exact = vector(printed[f"exact {name}"])
        assert vector(printed[f"fitted {name}"]) == pytest.approx(exact, rel=0.05)


def test_phase_retrieval(run):
    printed = run("phase_retrieval")
    assert "Converged" in printed
    assert float(printed["relative error"]) < 1e-4


def test_race(run, tmp_path):
    printed = run("race")
    for name in ("gd", "momentum", "rmsprop", "adam", "lion"):
        assert vector(printed[name]) == pytest.approx([3, 0.5], abs=2e-3)
    assert imread(tmp_path / "race.png").std() > 0


def test_parameter_map(run, tmp_path):
    assert float(run("parameter_map")["median error in T2"]) < 0.03
    assert imread(tmp_path / "parameter_map.png").std() > 0


def test_multi_start(run):
    assert vector(run("multi_start")["frequencies"]) == pytest.approx([2.3, 7.1], abs=0.02)


def test_variational_circuit(run):
    printed = run("variational_circuit")
    first, last, ground = (float(printed[f"{name} energy"]) for name in ("first", "last", "ground"))
    assert 0 <= last - ground < 0.05 * (first - ground)


def test_portfolio(run):
    printed = run("portfolio")
    assert "Converged" in printed and float(printed["return"]) == 0.09
    predicted, found = (
        float(printed[f"variance for 0.1% more, {k}"]) for k in ("predicted", "found")
    )
    assert predicted == pytest.approx(found, rel=0.01) and found > float(printed["volatility"]) ** 2
    assert "constraints[1]" in printed["a return of 50%"]
