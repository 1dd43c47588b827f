"""`Optimizer`: forms, layouts, options, bad input and state."""

import collections
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from scipy.optimize import Bounds

import fastopt
from fastopt import Optimizer, schedules
from tests.reference import CASES, DEFAULT_CASES, Case, Reference, assert_matches, normal

ADAM = Case("adam", {"lr": 0.1})
Layer = collections.namedtuple("Layer", "W b")
each_method = pytest.mark.parametrize("case", DEFAULT_CASES, ids=str)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(x, gradients, case=ADAM, **options):
    opt = Optimizer(x, case.method, **case.options | options)
    for g in gradients:
        opt.step(g)
    return x


def expected(x0, gradients, case=ADAM, **options):
    reference = Reference(x0, case, **options)
    return [reference.step(g) for g in gradients][-1]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


# Forms and layouts.


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        lambda a: dict(zip("wxyz", a, strict=True)),
        lambda a: {"layers": [Layer(a[0], a[1])], 3: ({"c": a[2]}, a[3]), "none": []},
    ],
    ids=["list", "tuple", "dict", "nested"],
)
def test_each_array_of_a_form_is_stepped_in_its_own_type(form, rng):
    kinds = [((4, 3), "float32"), ((), "float64"), ((5,), "complex128"), ((0, 2), "float64")]
    x0, *gradients = ([normal(rng, *kind) for kind in kinds] for _ in range(4))
    arrays = copy.deepcopy(x0)
    run(form(arrays), map(form, gradients))
    for k, array in enumerate(arrays):
        assert array.dtype == kinds[k][1]
        assert_matches(array, expected(x0[k], [g[k] for g in gradients]))


def test_gradients_pair_by_key_and_lists_with_tuples():
    params = {"a": np.zeros(1), "b": [np.zeros(1), np.zeros(())]}
    Optimizer(params, "sgd", lr=1).step({"b": ([2], 3), "a": 1})
    assert_equal(params, {"a": [-1], "b": [[-2], -3]})


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("bounded", [False, True])
def test_any_layout_gives_the_same_bits(laid_out, dtype, bounded, rng):
    x0, *gradients = normal(rng, (5, 3, 4, 5), dtype)
    limits = rng.random(x0.shape)
    options = {"bounds": Bounds(-limits, 2 * limits), "l1": 0.1} if bounded else {}
    clean = run(x0.copy(), gradients, **options)
    odd = [laid_out(g) for g in gradients]
    assert_array_equal(run(laid_out(x0), gradients, **options), clean)
    assert_array_equal(run(x0.copy(), odd, **options), clean)
    assert_array_equal(run(laid_out(x0), odd, **options), clean)
    assert_array_equal(odd, gradients)


def test_views_write_through_and_spare_their_neighbours():
    base = np.zeros((4, 6))
    views = [base[:, 0], base[::2, 1:3].T, base[1, 3:], base[3, 5:].reshape(())]
    Optimizer(views, "sgd", lr=1).step([np.full(v.shape, -k) for k, v in enumerate(views, 1)])
    rows = [[1, 2, 2, 0, 0, 0], [1, 0, 0, 3, 3, 3], [1, 2, 2, 0, 0, 0], [1, 0, 0, 0, 0, 4]]
    assert_array_equal(base, rows)


def test_a_memmap_is_stepped_on_disk(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (3,))
    Optimizer(x, "sgd", lr=1).step([1, 2, 3])
    x.flush()
    assert_array_equal(np.load(tmp_path / "x.npy"), [-1, -2, -3])


def test_the_caller_may_write_to_the_array_between_steps(laid_out):
    x = laid_out(np.zeros((2, 3)))
    opt = Optimizer(x, "sgd", lr=1)
    opt.step(np.ones((2, 3)))
    x[...] = 10
    opt.step(np.ones((2, 3)))
    assert_array_equal(x, 9)


@pytest.mark.parametrize(
    "convert",
    [
        read_only,
        np.ndarray.tolist,
        np.float16,
        np.float32,
        np.longdouble,
        np.int8,
        np.ma.array,
        sparse.csr_array,
        lambda g: g[:, None, :, None],
        lambda g: np.broadcast_to(g[0], g.shape),
        lambda g: pytest.importorskip("pandas").DataFrame(g, index=[1, 0]),
        lambda g: pytest.importorskip("torch").from_numpy(g),
    ],
)
def test_a_gradient_of_another_kind_gives_the_same_bits(convert):
    gradients = np.array([[[1.0, -2, 0]] * 2, [[3, 1, -4]] * 2])
    clean = run(np.ones((2, 3)), gradients)
    assert_array_equal(run(np.ones((2, 3)), map(convert, gradients)), clean)


@each_method
@pytest.mark.parametrize(
    "alias",
    [
        lambda memory, a, b: [a, b],
        lambda memory, a, b: [b, a],
        lambda memory, a, b: [a[::-1], a],
        lambda memory, a, b: [memory[:700], memory[3:703]],
    ],
    ids=["itself", "swapped", "reversed", "shifted"],
)
def test_a_gradient_may_be_a_view_of_the_parameters(case, alias, rng):
    memory = normal(rng, 1401)
    twin = memory.copy()
    params, twins = np.split(memory[1:], 2), np.split(twin[1:], 2)
    run(params, [alias(memory, *params)] * 3, case)
    run(twins, (copy.deepcopy(alias(twin, *twins)) for _ in range(3)), case)
    assert_array_equal(memory, twin)


# Bad input.

SHARED = np.zeros(6)


@pytest.mark.parametrize(
    "params, message",
    [
        (read_only(np.zeros(2)), "read-only"),
        (np.zeros(2, int), "int"),
        (np.zeros(2, np.float16), "float16"),
        (np.zeros(2, object), "object"),
        ([1.0, 2.0], "NumPy array"),
        (np.float64(1), "NumPy array"),
        ({"W": np.zeros(2), "b": 1.0}, r"params\['b'\]"),
        ([], "no array"),
        ([SHARED, SHARED], "twice"),
        ({"a": SHARED[:4], "b": SHARED[3:]}, r"\['a'\].*\['b'\] share"),
        ([SHARED[::5], SHARED[1:2], SHARED[5:]], "share"),
        (np.lib.stride_tricks.as_strided(SHARED, (3,), (0,)), "share"),
    ],
)
def test_parameters_that_cannot_be_stepped_are_refused(params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Optimizer(params)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"learning_rate": 0.1}, "learning_rate.*'lr'"),
        ({"method": "adma"}, "adma.*'adam'"),
        ({"method": fastopt.Adam}, r"Adam\(\)"),
        ({"betas": (1, 0.9)}, "betas"),
        ({"betas": 0.9}, "betas"),
        ({"lr": -1}, "lr"),
        ({"lr": np.nan}, "lr"),
        ({"lr": "0.1"}, "lr"),
        ({"lr": {"W": 0.1}}, "lr.*'b'"),
        ({"weight_decay": {"w": 0.1}}, "weight_decay.*'w'"),
        ({"momentum": 0.9}, "Adam.*momentum"),
        ({"method": "sgd", "nesterov": True}, "nesterov.*momentum"),
        ({"epochs": 3}, "epochs"),
        ({"clip_norm": 0}, "clip_norm"),
        ({"l1": -1}, "l1"),
        ({"threads": 0}, "threads"),
        ({"check_finite": "no"}, "check_finite"),
        ({"bounds": (1, 0)}, "bounds"),
        ({"bounds": "ab"}, "bounds"),
        ({"bounds": (0, 1j)}, "bounds"),
        ({"bounds": (np.nan, 0)}, "bounds"),
        ({"bounds": [(0, 1)] * 2}, "bounds.*2.*3"),
        ({"bounds": {"w": (0, 1)}}, "bounds.*'w'"),
        ({"state": {}}, "state"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Optimizer({"W": np.zeros(2), "b": np.zeros(1)}, **options)


@pytest.mark.parametrize(
    "fault, error, message",
    [
        ({"b": np.ones(1)}, ValueError, r"'b'.*\(1,\).*\(3,\)"),
        ({"b": np.ones((3, 3))}, ValueError, r"\(3, 3\).*\(3,\)"),
        ({"b": 1.0}, ValueError, r"\(\).*\(3,\)"),
        ({"W": np.ones((3, 2))}, ValueError, r"\(3, 2\).*\(2, 3\)"),
        ({"b": ...}, ValueError, "lacks.*'b'"),
        ({"c": np.ones(3)}, ValueError, "unknown.*'c'"),
        ({"b": "none"}, TypeError, "'b'.*numbers"),
        ({"b": ["1", "2", "3"]}, TypeError, "'b'.*numbers"),
        ({"b": np.ones(3, complex)}, TypeError, "complex"),
        ({"b": np.ma.masked_equal([1.0, 2, 3], 2)}, ValueError, "masked"),
        ({"b": [1, 1, np.nan]}, FloatingPointError, "not finite"),
        ({"b": [1, -np.inf, 1]}, FloatingPointError, "not finite"),
        ({"b": [1e39, 1, 1]}, FloatingPointError, "finite|overflow"),
        ({"b": fastopt.Rows([3], [1.0])}, IndexError, "row 3"),
        ({"b": fastopt.Rows([2], [np.nan])}, FloatingPointError, "not finite"),
    ],
)
@pytest.mark.parametrize("clip_norm", [None, 1.0])
def test_a_bad_gradient_changes_nothing(fault, error, message, clip_norm):
    good = {"W": np.ones((2, 3)), "b": np.ones(3)}
    params, twin = ({"W": np.ones((2, 6))[:, ::2], "b": np.ones(3, "f")} for _ in range(2))
    options = {"clip_norm": clip_norm, "schedule": schedules.exponential(0.5)}
    opt = Optimizer(params, "nadam", lr=0.1, **options)
    opt.step(good)
    with pytest.raises(error, match=message):
        opt.step({key: g for key, g in (good | fault).items() if g is not ...})
    opt.step(good)
    assert_equal(params, run(twin, [good, good], Case("nadam", {"lr": 0.1}), **options))


@pytest.mark.parametrize(
    "params, grads, message",
    [
        ([np.zeros(2), np.zeros(2)], [np.ones(2)], "2 arrays.*length 1"),
        ([np.zeros(2)], {0: np.ones(2)}, "list or tuple.*dict"),
        ({"a": np.zeros(2)}, [np.ones(2)], "dict.*list"),
        (np.zeros(2), {"a": np.ones(2)}, "array.*dict"),
    ],
)
def test_a_gradient_of_another_form_is_refused(params, grads, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Optimizer(params).step(grads)


@each_method
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_nan_is_found_wherever_it_is(case, dtype):
    x = np.zeros(40_003, dtype)
    opt = Optimizer(x, case.method)
    for place in (0, 639, 640, 20_000, -2, -1):
        g = np.ones_like(x)
        g.view(g.real.dtype)[place] = np.nan
        with pytest.raises(FloatingPointError):
            opt.step(g)
    assert not x.any()


def test_without_check_finite_nan_spoils_its_own_entry_only():
    assert_allclose(run(np.zeros(2), [[np.nan, 1.0]], check_finite=False), [np.nan, -0.1])


# Options.


def test_a_keyword_overrides_the_instance(rng):
    x0, *gradients = normal(rng, (4, 3))
    case = Case(fastopt.Adam(lr=5.0, betas=(0.5, 0.6)), {"lr": 0.1})
    assert_matches(run(x0.copy(), gradients, case), expected(x0, gradients, betas=(0.5, 0.6)))


@each_method
def test_the_rate_can_be_set_between_steps(case, rng):
    x, *gradients = normal(rng, (5, 3))
    reference = Reference(x, case, weight_decay=0.1)
    opt = Optimizer(x, case.method, weight_decay=0.1, schedule=lambda t: 0.5, **case.options)
    for g, lr in zip(gradients, [opt.lr, 0.3, 0, 0.01], strict=True):
        opt.lr = reference.lr = lr
        opt.step(g)
        assert opt.lr == lr
        assert_matches(x, reference.step(g, 0.5))


@pytest.mark.parametrize("bad", [-1, np.inf, None, "0.1", {"a": 1}, {"a": 1, "b": -1}])
def test_a_bad_rate_leaves_the_old_one(bad):
    params = {"a": np.zeros(1), "b": np.zeros(1)}
    opt = Optimizer(params, "sgd")
    opt.lr = {"a": 2, "b": 3}
    with pytest.raises((TypeError, ValueError), match="lr"):
        opt.lr = bad
    with pytest.raises(TypeError):
        opt.lr["a"] = 5  # it could not take effect
    opt.step({"a": 1, "b": 1})
    assert opt.lr == {"a": 2, "b": 3}
    assert_equal(params, {"a": [-2], "b": [-3]})


def test_the_rate_under_another_name_is_refused():
    with pytest.raises(AttributeError, match="learning_rate"):
        Optimizer(np.zeros(1)).learning_rate = 0.1


@each_method
def test_options_by_key(case, rng):
    own = {
        "W": {"lr": 0.1, "weight_decay": 0.2},
        "b": {"lr": 0.02, "weight_decay": 0.0, "l1": 0.5, "bounds": (-0.5, 0.25)},
        "frozen": {"lr": 0.0, "weight_decay": 0.0},
    }
    by_key = {
        name: {key: options[name] for key, options in own.items() if name in options}
        for name in ("lr", "l1", "bounds")
    }
    x0, *gradients = ({key: normal(rng, 9) for key in own} for _ in range(9))
    x0["b"] = x0["b"].clip(-0.5, 0.25)
    params = run(copy.deepcopy(x0), gradients, case, weight_decay={"W": 0.2}, **by_key)
    for key, options in own.items():
        assert_matches(params[key], expected(x0[key], [g[key] for g in gradients], case, **options))


@pytest.mark.parametrize(
    "bounds",
    [
        [(-1, 1), (None, 2), (-3, None), (0, 0)],
        Bounds([-1, -np.inf, -3, 0], [1, 2, np.inf, 0]),
        {"W": Bounds([[-1, -np.inf, -3]], [[1, 2, np.inf]]), "b": (0, 0)},
    ],
)
def test_bounds_in_each_form(bounds):
    params = {"W": np.zeros((1, 3)), "b": np.zeros(1)}
    opt = Optimizer(params, "sgd", lr=1, bounds=bounds)
    opt.step({"W": [[-9, -9, -9]], "b": [-9]})
    assert_equal(params, {"W": [[1, 2, 9]], "b": [0]})
    opt.step({"W": [[20, 20, 20]], "b": [20]})
    assert_equal(params, {"W": [[-1, -18, -3]], "b": [0]})


def test_float32_stays_inside_bounds_that_it_cannot_represent():
    x = run(np.zeros(2, np.float32), [[1, -1]] * 3, bounds=(-0.1, 0.1)).astype(float)
    assert np.all(abs(x) <= 0.1)
    assert_allclose(x, [-0.1, 0.1], rtol=1e-6)


@each_method
def test_l1_finds_the_soft_threshold_with_exact_zeros(case):
    target = np.array([1.5, -1.0, 0.3, -0.45, 0.0])
    x, steps = np.full(5, 0.2), 3000
    run(x, (x - target for _ in range(steps)), case, l1=0.5, schedule="linear", maxiter=steps)
    assert_allclose(x[:2], [1.0, -0.5], atol=0.02)
    assert_array_equal(x[2:], 0)


@pytest.mark.parametrize("clip_norm, share", [(6.5, 0.5), (13, 1), (100, 1), (np.inf, 1)])
def test_clip_norm_takes_all_arrays_together(clip_norm, share):
    params = [np.zeros(1, np.float32), np.zeros(1, complex)]
    opt = Optimizer(params, "sgd", lr=1, clip_norm=clip_norm)
    opt.step([[0], [0]])
    opt.step([[-12], [-3 - 4j]])
    assert_allclose(np.concatenate(params), share * np.array([12, 3 + 4j]), rtol=1e-7)


def test_clipping_does_not_move_the_minimum_of_l1():
    x = np.zeros(1)
    run(x, (x - 3 for _ in range(2000)), Case("sgd", {"lr": 0.5}), l1=1.0, clip_norm=0.1)
    assert_allclose(x, [2.0])


def test_clipping_and_decay_are_those_of_pytorch(rng):
    torch = pytest.importorskip("torch")
    x, *gradients = normal(rng, (20, 6))
    parameter = torch.tensor(x)
    peer = torch.optim.Adam([parameter], lr=0.1, weight_decay=0.3)
    for g in gradients:
        parameter.grad = torch.tensor(g)
        torch.nn.utils.clip_grad_norm_([parameter], 2.0)  # it adds 1e-6 to the norm
        peer.step()
    assert_allclose(run(x, gradients, clip_norm=2.0, weight_decay=0.3), parameter, atol=1e-5)


# State.

EXTRAS = {"schedule": "cosine", "maxiter": 12, "bounds": (-2, 2), "l1": 0.01, "clip_norm": 3.0}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_state_or_a_pickle_continues_bit_for_bit(case, rng):
    x, *gradients = normal(rng, (13, 4, 3), "float32")
    opt = Optimizer(x, case.method, **case.options, **EXTRAS)
    opt.lr /= 2
    for g in gradients[:4]:
        opt.step(g)
    middle, state, pickled = x.copy(), opt.state, pickle.dumps((x, opt))
    for g in gradients[4:]:
        opt.step(g)

    for saved, order in [(state, "C"), (state, "F"), (pickle.loads(pickle.dumps(state)), "C")]:
        assert_array_equal(run(middle.copy(order), gradients[4:], case, state=saved, **EXTRAS), x)
    y, restored = pickle.loads(pickled)
    for g in gradients[4:]:
        restored.step(g)
    assert_array_equal(y, x)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_clone_steps_the_clones_of_its_arrays(clone, laid_out):
    params = {"W": laid_out(np.zeros((2, 3)))}
    twins, opt = clone((params, Optimizer(params, "sgd", lr={"W": 2})))
    opt.step({"W": np.ones((2, 3))})
    assert_array_equal(twins["W"], -2)
    assert_array_equal(params["W"], 0)


@pytest.mark.parametrize(
    "x, options, message",
    [
        (np.zeros(4), {}, "shapes"),
        (np.zeros(3, np.float32), {}, "dtypes"),
        (np.zeros(3), {"method": "radam"}, "method"),
        (np.zeros(3), {"amsgrad": True}, "amsgrad"),
        (np.zeros(3), {"betas": (0.5, 0.9)}, "betas"),
    ],
)
def test_the_state_of_another_problem_is_refused(x, options, message):
    state = Optimizer(np.zeros(3), lr=0.1).state
    with pytest.raises(ValueError, match=message):
        Optimizer(x, state=state, **options)


def test_a_state_carries_its_rate():
    assert Optimizer(np.zeros(3), state=Optimizer(np.zeros(3), lr=0.1).state).lr == 0.1


def test_a_new_rate_overrides_the_states_but_the_first_one_does_not():
    opt = Optimizer(np.zeros(3), lr=0.1)
    opt.lr = 0.05
    rates = [Optimizer(np.zeros(3), lr=lr, state=opt.state).lr for lr in (0.1, 0.05, 0.01)]
    assert rates == [0.05, 0.05, 0.01]


def test_params_are_the_arrays_that_it_updates_even_after_joblib(tmp_path):
    params = {"W": [np.zeros(2)]}
    opt = Optimizer(params, "sgd", lr=1)
    assert opt.params["W"][0] is params["W"][0]
    joblib.dump(opt, tmp_path / "opt")
    opt = joblib.load(tmp_path / "opt")
    params = opt.params
    opt.step({"W": [[1, 2]]})
    assert_equal(params, {"W": [[-1, -2]]})


def test_a_state_read_while_another_thread_steps_is_whole():
    g, states = np.ones(300_000), []
    opt = Optimizer(np.zeros_like(g), "adagrad")
    with ThreadPoolExecutor(1) as pool:
        stepping = pool.submit(lambda: [opt.step(g) for _ in range(300)])
        while not stepping.done():
            saved = opt.state.parts["update"]
            states.append((saved["t"], saved["v0"].min(), saved["v0"].max()))
    assert len(stepping.result()) == 300
    assert all(t == low == high for t, low, high in states)


def test_one_read_from_inside_the_step_is_refused():
    class Nosy:
        def __array__(self, *args, **options):
            return opt.state

    opt = Optimizer(np.zeros(1))
    with pytest.raises(RuntimeError, match="inside its own step"):
        opt.step(Nosy())


def test_a_pickle_ignores_later_edits_to_the_options_that_were_passed():
    lr, upper = {"a": 1.0}, np.ones(1)
    params = {"a": np.zeros(1)}
    opt = Optimizer(params, "sgd", lr=lr, bounds=Bounds(-upper, upper))
    lr["a"], upper[:] = 0.1, 7
    twins, twin = pickle.loads(pickle.dumps((params, opt)))
    twin.step({"a": [-5]})
    assert_equal(twins, {"a": [1]})


def test_a_rate_read_from_an_optimizer_can_start_another():
    params = {"a": np.zeros(1)}
    opt = Optimizer(params, lr=Optimizer(params, lr={"a": 0.5}).lr)
    assert pickle.loads(pickle.dumps(opt)).lr == {"a": 0.5}
