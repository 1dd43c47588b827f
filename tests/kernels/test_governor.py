"""The choice between one thread and several, on made-up timings.

A loop is a pair of turns, serial and threaded. A turn is its seconds in the kernels, and in all.
"""

import numpy as np
import pytest

from fastopt._kernels.governor import Governor

MS = 1e-3
HELPED = {
    "tight": ((1, 1.02), (0.55, 0.57)),
    "tight and short": ((0.03, 0.032), (0.018, 0.02)),
    "tight and long": ((200, 201), (110, 111)),
    "with a serial gradient": ((1, 2), (0.5, 1.5)),
}
HARMED = {
    "fighting BLAS": ((0.1, 0.6), (4, 10)),
    "fighting BLAS, in long turns": ((1, 4.5), (3, 12)),
    "slowing only the gradient": ((1, 3), (0.5, 8)),
    "under a CPU quota": ((1, 1.02), (2.5, 2.52)),
    "on an overloaded machine": ((0.05, 0.052), (8, 8.002)),
}


def live(governor, loop, seconds=20, jitter=0.0):
    """Run the loop for as long as it would take `seconds` serially; return the time it took."""
    turns = int(seconds / MS / loop[0][1])
    total = 0.0
    for noise in (MS * np.exp(jitter * np.random.default_rng(0).normal(size=turns))).tolist():
        busy, period = loop[governor.parallel]
        governor.record(noise * busy, noise * period)
        total += period
    return total / turns


def test_it_starts_serial_and_tries_threads_at_once_in_a_tight_loop():
    governor = Governor()
    assert not governor.parallel
    for _ in range(3):
        governor.record(MS, MS)
    assert governor.parallel


@pytest.mark.parametrize("jitter", [0.0, 0.2])
@pytest.mark.parametrize("name", HELPED)
def test_threads_that_help_are_used(name, jitter):
    loop = HELPED[name]
    assert live(Governor(), loop, jitter=jitter) < 1.1 * loop[1][1]


@pytest.mark.parametrize("jitter", [0.0, 0.2])
@pytest.mark.parametrize("seconds, cost", [(1, 1.05), (20, 1.01)])
@pytest.mark.parametrize("name", HARMED)
def test_threads_that_harm_cost_next_to_nothing(name, seconds, cost, jitter):
    loop = HARMED[name]
    assert live(Governor(), loop, seconds, jitter) < cost * loop[0][1]


@pytest.mark.parametrize("name", HARMED)
def test_it_follows_a_loop_that_changes(name):
    governor, helped, harmed = Governor(), HELPED["tight"], HARMED[name]
    live(governor, helped)
    assert live(governor, harmed) < 1.05 * harmed[0][1]
    live(governor, helped, seconds=60)
    assert live(governor, helped) < 1.1 * helped[1][1]


def test_a_pause_of_the_caller_does_not_cost_a_tight_loop_its_threads():
    governor, loop = Governor(), HELPED["tight"]
    live(governor, loop, seconds=0.1)
    governor.record(loop[1][0] * MS, 30.0)
    assert live(governor, loop, seconds=0.5) < 1.1 * loop[1][1]


def test_a_pause_of_the_caller_does_not_hide_a_fight():
    governor, loop = Governor(), HARMED["fighting BLAS"]
    live(governor, loop, seconds=0.003)
    governor.record(loop[0][0] * MS, 30.0)
    assert live(governor, loop, seconds=1) < 1.05 * loop[0][1]
