"""Linear fits among threads and forks leave BLAS as they found it."""

import os

import pytest

SETUP = """
    import os, signal, threading, time
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np
    from threadpoolctl import threadpool_info, threadpool_limits
    import fastopt
    from fastopt.sklearn import LinearClassifier

    X = np.random.default_rng(0).normal(size=(3000, 150))
    y = X[:, 0] + X[::-1, 0] > 0

    def sizes():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def fit(rows):
        return LinearClassifier().fit(X[:rows], y[:rows]).partial_fit(X[:50], y[:50]).coef_

    before, first = sizes(), fit(3000)
"""


def test_fits_in_a_thread_pool(fresh_python):
    code = """
    with ThreadPoolExecutor(2) as pool:
        *_, last = pool.map(fit, [500, 3000, 700, 3000])
        print(sizes() == before, np.array_equal(first, last))
        with threadpool_limits(1):  # the pool's threads are alive, and hold nothing
            list(pool.map(fit, [500, 700]))
            print(sizes() == {1})
    print(sizes() == before)
    """
    assert fresh_python(SETUP + code, OPENBLAS_NUM_THREADS="2").split() == ["True"] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_beside_a_fit(fresh_python):
    code = """
    def keep_fitting():
        while not done.is_set():
            fit(3000)

    signal.alarm(100)
    done, endings = threading.Event(), set()
    (thread := threading.Thread(target=keep_fitting)).start()
    for _ in range(20):
        time.sleep(0.007)
        if not (child := os.fork()):
            signal.alarm(20)
            found = sizes()
            fit(300)
            os._exit(not found == sizes() == before)
        endings.add(os.waitpid(child, 0)[1])
    done.set()
    thread.join()
    print(endings, sizes() == before)
    """
    assert fresh_python(SETUP + code, OPENBLAS_NUM_THREADS="2").strip() == "{0} True"
