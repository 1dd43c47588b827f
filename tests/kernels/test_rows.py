"""`Rows`: gradients of some rows of a table."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds

import fastopt
from fastopt import Optimizer, Rows
from tests.reference import CASES, DEFAULT_CASES, Reference, assert_matches, normal


def check_against_lazy_reference(table, case, count=6, **options):
    """Take row steps, with repeats and negative indices, and now and then a dense one."""
    rng = np.random.default_rng(1)
    reference = Reference(table, case, **options)
    opt = Optimizer(table, case.method, **case.options, **options)
    for t in range(12):
        indices = rng.integers(-len(table), len(table), count)
        values = normal(rng, (count, *table.shape[1:]), table.dtype)
        dense, touched = np.zeros(table.shape, table.dtype), np.zeros(len(table), bool)
        np.add.at(dense, indices, values)
        touched[indices if t % 5 < 4 else ...] = True
        before = table.copy()
        opt.step(Rows(indices, values) if t % 5 < 4 else dense)
        assert_matches(table, reference.step(dense, rows=touched))
        assert_array_equal(table[~touched], before[~touched])


def start(shape, dtype="float64"):
    return normal(np.random.default_rng(0), shape, dtype) / 8


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("shape, dtype", [((9,), "d"), ((9, 19), "f"), ((9, 2, 3), "D")])
def test_only_the_given_rows_and_their_state_move(case, shape, dtype):
    check_against_lazy_reference(start(shape, dtype), case)


@pytest.mark.parametrize("case", DEFAULT_CASES, ids=str)
def test_every_layout_with_every_option(case, laid_out):
    options = {"bounds": (-0.5, 0.4), "l1": 0.2, "clip_norm": 4.0, "weight_decay": 0.1}
    check_against_lazy_reference(laid_out(start((9, 2, 3))), case, **options)


def test_enough_rows_to_be_cut_into_pieces():
    check_against_lazy_reference(start((3000, 33)), DEFAULT_CASES[-2], count=2000, clip_norm=50.0)


def test_each_row_keeps_its_own_bounds(laid_out):
    table, upper = laid_out(np.zeros((4, 2))), np.arange(1.0, 9).reshape(4, 2)
    opt = Optimizer(table, "sgd", lr=1, bounds=Bounds(0, upper))
    opt.step(Rows([3, 1], np.full((2, 2), -100)))
    assert_array_equal(table, [[0, 0], [3, 4], [0, 0], [7, 8]])


@pytest.mark.parametrize("case", DEFAULT_CASES, ids=str)
def test_all_the_rows_give_the_bits_of_a_dense_step(case, laid_out):
    rng = np.random.default_rng(0)
    table, *gradients = normal(rng, (8, 6, 21), "float32")
    dense = table.copy()
    opt, twin = (Optimizer(x, case.method, **case.options) for x in (table, dense))
    for g in gradients:
        order = rng.permutation(6)
        opt.step(Rows(laid_out(order), laid_out(g[order])))
        twin.step(g)
    assert_array_equal(table, dense)


def test_adam_is_sparse_adam_of_pytorch():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    table = normal(rng, (9, 4))
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(table), freeze=False, sparse=True)
    options = {"lr": 0.1, "eps": 1e-20}  # SparseAdam adds eps before the bias correction
    opt = Optimizer(table, **options)
    peer = torch.optim.SparseAdam(embedding.parameters(), **options)
    for _ in range(30):
        tokens, values = rng.integers(9, size=(2, 3)), normal(rng, (2, 3, 4))
        opt.step(Rows(tokens, values))
        peer.zero_grad()
        embedding(torch.tensor(tokens)).backward(torch.tensor(values))
        peer.step()
    assert_matches(table, embedding.weight.detach().numpy())


@pytest.mark.parametrize(
    "indices, values, expected",
    [
        (2, [1, 2], {2: [1, 2]}),
        ([[0], [0]], [[[1, 2]], [[3, 4]]], {0: [4, 6]}),
        ([299, -1], [[1, 2], [3, 4]], {299: [4, 6]}),
        (np.array([-1, 127], np.int8), [[1, 2], [3, 4]], {299: [1, 2], 127: [3, 4]}),
        (np.array([255], np.uint8), [[1, 2]], {255: [1, 2]}),
        (np.array([1], np.uint64), [[1, 2]], {1: [1, 2]}),
        (range(1, 2), [[1, 2]], {1: [1, 2]}),
        ([], [], {}),
    ],
)
def test_indices_of_any_shape_and_integer_type(indices, values, expected):
    table = np.zeros((300, 2))
    Optimizer(table, "sgd", lr=1).step(Rows(indices, values))
    assert {k: list(-row) for k, row in enumerate(table) if row.any()} == expected


@pytest.mark.parametrize(
    "indices, values, error, message",
    [
        ([0, 4], np.ones((2, 2)), IndexError, "row 4.*4 rows"),
        ([0, -5], np.ones((2, 2)), IndexError, "row -5"),
        ([2**32], np.ones((1, 2)), IndexError, "out of range"),
        (np.array([2**64 - 1], np.uint64), np.ones((1, 2)), IndexError, "out of range"),
        ([1.0], np.ones((1, 2)), TypeError, "integers"),
        ([True, False, True, False], np.ones((2, 2)), TypeError, "integers"),
        ([0, 1], np.ones((3, 2)), ValueError, r"\(3, 2\).*\(2, 2\)"),
        ([0, 1], np.ones(2), ValueError, r"\(2,\).*\(2, 2\)"),
        ([], np.ones((2, 2)), ValueError, r"\(2, 2\).*\(0, 2\)"),
        ([0, 1], [[1, 1], [1, np.inf]], FloatingPointError, "not finite"),
        ([1, 1], np.full((2, 2), 6e153), FloatingPointError, "overflow"),
    ],
)
def test_bad_rows_change_nothing(indices, values, error, message):
    table = np.zeros((4, 2))
    opt = Optimizer(table, lr=1)
    with pytest.raises(error, match=message):
        opt.step(Rows(indices, values))
    opt.step(Rows([3], [[1, 1]]))
    assert_allclose(table, [[0, 0], [0, 0], [0, 0], [-1, -1]])


def test_a_single_number_has_no_rows():
    with pytest.raises(ValueError, match="single number"):
        Optimizer(np.zeros(())).step(Rows([0], [1.0]))


def test_rows_of_no_width():
    table = np.zeros((3, 0))
    opt = Optimizer(table)
    opt.step(Rows([1, 1], np.zeros((2, 0))))
    assert opt.state.parts["update"]["t"] == 1


def test_rows_mix_with_dense_gradients_and_share_their_norm():
    params = {"E": np.zeros((3, 1)), "b": np.zeros(1)}
    opt = Optimizer(params, "sgd", lr=1, clip_norm=2.5)
    opt.step({"E": Rows([1, 1], [[1], [2]]), "b": [4]})
    assert_allclose(params["E"], [[0], [-1.5], [0]])
    assert_allclose(params["b"], [-2])


def test_the_values_may_be_a_view_of_the_table_and_are_not_written_to():
    table = np.array([[1.0], [10.0], [100.0]])
    opt = Optimizer(table, "sgd", lr=1)
    opt.step(Rows([1, 2, 0], table))
    assert_array_equal(table, [[-99], [9], [90]])
    indices, values = np.array([-1, 2]), np.ones((2, 1))
    opt.step(Rows(indices, values))
    assert indices.tolist() == [-1, 2]
    assert_array_equal(values, 1)


def test_a_step_allocates_for_the_rows_and_not_the_table(laid_out):
    table = laid_out(np.zeros((200_000, 2), np.float32))
    opt = Optimizer(table, bounds=(-1, 1))
    gradient = Rows([5, 199_999, 5], np.ones((3, 2)))
    opt.step(gradient)
    tracemalloc.start()
    opt.step(gradient)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(table) / 4


def test_minimize_reads_rows_as_a_dense_gradient():
    targets = np.array([[1.0, 2], [3, 4], [5, 0]])
    indices = [0, 2, 0]

    def fun(table):
        residual = table[indices] - targets
        return np.sum(residual**2), Rows(indices, 2 * residual)

    res = fastopt.minimize(fun, np.ones((3, 2)), jac=True)
    assert res.success
    assert_allclose(res.x, [[3, 1], [1, 1], [3, 4]], atol=1e-3)
