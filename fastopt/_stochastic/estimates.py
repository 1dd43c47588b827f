"""What a stochastic run can know of its objective: by passes, or from its steps."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastopt._objective.batches import Batches, Cycle
from fastopt._objective.feeds import Minibatches
from fastopt._run.budget import Budget
from fastopt._state.parts import Saved
from fastopt._stochastic import verdict
from fastopt._stochastic.steps import Stochastic
from fastopt._stochastic.sums import Sums
from fastopt._types import Array
from fastopt._vectors import GOLDEN, pooled_squares, sample_of, watched

FEW = 8  # batches in the smallest sample
FEW_ROWS = 256  # and its rows
SIGNAL = 4.0  # standard errors of the gradient at x0, at which a sample is large enough
STRICTER = 1.5  # on the margin of error, for a fun that does not repeat itself
FINEST = 100  # pieces that maxfev must afford, where a compiled objective takes batches in bulk


class Estimate(NamedTuple):
    """The mean loss and gradient over some `batches`."""

    f: float
    g: Array
    batches: int
    spread: float  # the standard deviation of a batch's loss
    stationary: bool = False  # whether the projected, penalised gradient is within its noise
    whole: bool = False  # whether they were all the batches
    g_error: float = math.inf  # the largest standard error of an entry of g


class Survey(NamedTuple):
    """An estimate from a pass, with what a paired comparison needs."""

    estimate: Estimate
    losses: Array  # in the order of the pass
    weights: Array
    early: Array  # the watched entries of the mean gradient over the first batches


class Passes:
    """Evaluates a piece at a time: a batch, or several at once for a compiled objective.

    The pieces of `data` or of a list come in a fixed order that is `indexed`, and whose every
    beginning is spread evenly over them. So a pass that is cut short is still a fair sample.
    """

    def __init__(self, descent: Stochastic, budget: Budget, bulk: int) -> None:
        self.descent, self.objective, self.budget = descent, descent.objective, budget
        self.feed = feed = self.objective.feed
        self.sampler = feed.sampler if isinstance(feed, Minibatches) else None
        self.listed = feed.batches if isinstance(feed, Cycle) else None
        self.indexed = isinstance(self.listed, Sequence) or not (
            isinstance(feed, Batches) or self.objective.noisy
        )
        self.bulk = max(min(bulk, budget.maxfev // FINEST), 1)
        self.size, self.count, self.few = 1, feed.per_epoch, FEW
        if self.sampler:
            self.size = self.sampler.batch_size * self.bulk
            self.count = -(-self.sampler.total // self.size)
            self.few = max(FEW, FEW_ROWS // self.size)
        elif self.listed is not None and self.count == 1:
            self.count = FEW  # a lone batch is repeated, in case fun draws its own noise
        stride = round(self.count * GOLDEN)
        self.stride = next(k for k in itertools.count(stride) if math.gcd(k, self.count) == 1)
        self.latest: Array | None = None  # the point that was evaluated last

    @property
    def possible(self) -> bool:
        return self.indexed or (isinstance(self.feed, Cycle) and self.feed.ends)

    def some(self, count: int) -> list[Any]:
        """A few fixed batches."""
        if self.indexed:
            return [self._piece(k % self.count)[0] for k in range(count)]
        return self.feed.at_hand(count)

    def survey(self, x: Array, early: int = 0, share: float = 1.0, brief: bool = False) -> Survey:
        """A pass, as far as a `share` of the budget allows, with the gradient after `early` pieces.

        A `brief` one is a sequential test: it ends once the gradient stands out from its noise.
        """
        g, records, rows = np.zeros_like(x), [], 0.0
        squares, first = pooled_squares(g), watched(g)
        fits, whole = self.budget.allowance(share, self.bulk * self.objective.cost), False
        look = self.few if brief and self.count > 2 * self.few else 0
        for k, (batch, weight) in enumerate(self._pieces(), 1):
            if not fits(k == 1):
                break
            self.latest = x
            loss, gradient = self.budget.call(x, batch)
            records.append((loss, weight))
            rows += weight
            squares += weight / rows * (pooled_squares(gradient) - squares)
            gradient -= g
            gradient *= weight / rows
            g += gradient
            del gradient
            if k <= early or brief:
                first = watched(g)
            if k == look and k < self.count:
                noise = (squares - pooled_squares(g)).sum() / (k - 1)
                if self._slope_squares(x, g).sum() > SIGNAL**2 * noise:
                    break
                look += look // 2
        else:
            whole = True
        if not records:
            return Survey(_unknown(x), first[:0], first[:0], first)
        losses, weights = np.array(records).T
        f = float(losses[0] + np.average(losses - losses[0], weights=weights))
        f = f if math.isfinite(f) else float(losses.sum())
        variance = squares / len(losses)
        stationary = whole and verdict.is_stationary(self._slope_squares(x, g), variance, True)
        spread = float(np.std(losses, ddof=1)) if len(losses) > 1 else 0.0 if whole else math.inf
        estimate = Estimate(f, g, len(losses), spread, stationary, whole, 0 if whole else math.inf)
        return Survey(estimate, losses, weights, first)

    def deviation(self, values: Array, weights: Array) -> float:
        """That of a full piece's value. Neighbours show it even when the rows are sorted."""
        if self.count == 1:
            return 0.0
        order = np.argsort(np.arange(len(values)) * self.stride % self.count)
        centred = (values - np.average(values, weights=weights)) * np.sqrt(weights / weights.max())
        return verdict.deviation(centred[order])

    def _slope_squares(self, x: Array, g: Array) -> Array:
        return pooled_squares(self.descent.regulariser.residual(x, g))

    def _pieces(self) -> Iterator[tuple[Any, int]]:
        if self.indexed:
            return map(self._piece, range(self.count))
        assert isinstance(self.feed, Cycle)
        return ((batch, self.feed.weight(batch)) for batch in self.feed.one_pass())

    def _piece(self, k: int) -> tuple[Any, int]:
        """The token and the rows of the pass's piece `k`."""
        start = k * self.stride % self.count * self.size
        if self.sampler:
            rows = min(self.size, self.sampler.total - start)
            return self.sampler.between(start, start + self.size), rows
        if isinstance(self.listed, Sequence):
            batch = self.listed[start % len(self.listed)]
            return batch, self.feed.weight(batch)
        return None, 1


class Opening(Saved):
    """The first pieces' losses at x0. They are taken before training, since `fun` may keep
    running statistics, and compared in pairs with the same pieces' losses at the end.
    """

    version = 1
    saved = ("size", "budgets", "losses", "slope", "stationary", "repeatable")

    SHARE = 0.1  # of maxfev or maxtime, at most

    def __init__(self, passes: Passes) -> None:
        self.passes = passes
        self.size = 0  # of a piece
        self.losses = self.slope = np.empty(0)
        self.stationary = False
        self.repeatable = True  # whether fun gives the same loss twice
        self.budgets: list[float] = []  # those under which it was taken

    def take(self) -> None:
        """Survey x0. A resumed run does so only if it lacks a sample that it can now afford."""
        passes, budget, x0 = self.passes, self.passes.budget, self.passes.descent.x0
        budgets = [budget.maxfev, budget.maxtime]
        fair = len(self.losses) >= min(passes.few, passes.count)
        if not passes.indexed or (self.size == passes.size and (fair or self.budgets == budgets)):
            return
        estimate, losses, _, slope = passes.survey(x0, share=self.SHARE, brief=True)
        stationary, repeatable = estimate.stationary, False
        del estimate
        if losses.size > 1 and budget.affords(passes.objective.cost * passes.bulk):
            jitter = abs(budget.call(x0, passes.some(1)[0])[0] - losses[0])
            repeatable = bool(jitter <= verdict.NEGLIGIBLE * np.ptp(losses))
        new = (passes.size, budgets, losses, slope, stationary, repeatable)
        vars(self).update(zip(self.saved, new, strict=True))  # all at once, for Ctrl-C's sake

    def compare(self, end: Survey) -> verdict.Progress:
        """The progress, without the penalties. Rows that were not finite at x0 tell nothing."""
        passes, count = self.passes, min(len(self.losses), len(end.losses))
        if not count or self.size != passes.size:
            return verdict.Progress(0.0, math.inf, math.inf, math.inf)
        weights, first = end.weights[:count], self.losses[:count]
        falls = np.where(np.isfinite(first), first - end.losses[:count], 0)
        population = passes.count if self.repeatable or passes.count == 1 else math.inf
        margin = verdict.margin_of_error(passes.deviation(falls, weights), count, population)
        if population == math.inf:  # fun's own noise alone could then make a success
            margin *= STRICTER
        # The lower of the two, since a run that blew up inflates its own.
        spread = float(
            np.fmin(passes.deviation(first, weights), passes.deviation(end.losses, end.weights))
        )
        noise = spread / math.sqrt(passes.count)
        return verdict.Progress(
            float(np.average(falls, weights=weights)),
            float(np.fmax(margin, noise)),
            noise,
            spread,
            self.stationary or end.estimate.stationary,
            count == len(self.losses) and verdict.is_unbent(self.slope, end.early),
        )


class Recent(Sums, Saved):
    """Averages the last twentieth to tenth of the steps, at no cost in evaluations."""

    version = 1
    saved = ("counts", "losses", "gradients", "squares", "total", "origin", "steepest")

    RELIABLE = 30  # steps, before their standard error is
    ENOUGH = 100  # steps, before a gradient within the noise means anything
    MULTIPLE = 1e3  # the most by which fun's gradient is taken to exceed jac

    def __init__(self, descent: Stochastic) -> None:
        feed = descent.objective.feed
        super().__init__(descent.x, feed.per_epoch if isinstance(feed, Cycle) else 1)
        self.descent, descent.sums = descent, self

    def estimate(self) -> Estimate:
        count = self.counts[0] + self.counts[1]
        if not count:
            return _unknown(self.descent.x)
        g = self.gradients.mean(axis=0)
        g *= 2 / count
        f, spread = self._loss()
        reliable = count >= self.RELIABLE
        g_error = math.sqrt(self._variance().max() / (count - 1)) if reliable else math.inf
        return Estimate(f, g, count, spread, g_error=g_error)

    def compare(self, end: Estimate, travel: float) -> verdict.Progress:
        """The progress, without the penalties, from the losses of the first steps."""
        descent = self.descent
        if end.batches < 2:
            return verdict.Progress(0.0, math.inf, math.inf, math.inf)
        history = descent.history.arrays()
        fall, margin = verdict.unpaired_fall(
            descent.first_loss, history, end.f, end.spread, end.batches
        )
        if fall > self.MULTIPLE * self.steepest * travel * descent.x.size:
            fall = 0.0  # x's move cannot account for it, so easier batches came later
        noise = end.spread / math.sqrt(end.batches)
        return verdict.Progress(fall, margin, noise, end.spread, end.stationary)

    def is_stationary(self, x: Array, g: Array) -> bool:
        """Whether the run's mean gradient is noise, and no entry of the last, `g`, is more."""
        steps, regulariser, variance = sum(self.counts), self.descent.regulariser, self._variance()
        if steps < self.ENOUGH:
            return False
        slope = self._residual(x, self.total / steps)
        return verdict.is_stationary(slope**2, variance / steps, False) and regulariser.is_flat(
            x, g, verdict.CLEAR * math.sqrt(variance.max())
        )

    def is_unbent(self, x: Array) -> bool:
        """Whether the last steps' gradient is that of the whole run, and no penalty balances it."""
        count, steps = self.counts[0] + self.counts[1], sum(self.counts)
        if steps < 2 * count or count < 2:
            return False
        slopes = self._residual(x, self.total / steps), self._residual(x, self._mean())
        return verdict.is_unbent(*slopes, self._variance().sum() / (count - 1))

    def _residual(self, x: Array, slope: Array) -> Array:
        """These watched entries of a gradient, with what the penalties and bounds add at `x`."""
        whole = np.zeros_like(x)
        whole[sample_of(x)] = slope
        return watched(self.descent.regulariser.residual(x, whole, out=whole))

    def holds_at(self, x: Array) -> bool:
        """Whether a few batches give a loss at `x` that is not far above the recent ones."""
        objective, (f, spread) = self.descent.objective, self._loss()
        losses = [objective.value(x, objective.feed.spare(k)) for k in range(FEW)]
        rounding = 100 * objective.layout.precision * abs(self.descent.first_loss)
        return bool(np.mean(losses) <= f + verdict.UNPAIRED * spread + rounding)

    def _loss(self) -> tuple[float, float]:
        """The mean, and the standard deviation."""
        count = self.counts[0] + self.counts[1]
        shift, square = (self.losses.sum(axis=0) / count).tolist()
        variance = max(square - shift * shift, 0) * count / (count - 1) if count > 1 else math.inf
        return self.origin + shift, math.sqrt(variance)

    def _mean(self) -> Array:
        """Of the watched entries, as is the variance."""
        total: Array = watched(self.gradients[0]) + watched(self.gradients[1])
        return total / max(self.counts[0] + self.counts[1], 1)

    def _variance(self) -> Array:
        count = max(self.counts[0] + self.counts[1], 1)
        variance: Array = self.squares.sum(axis=0) / count - self._mean() ** 2
        return variance.clip(0)


def _unknown(x: Array) -> Estimate:
    return Estimate(math.nan, np.full_like(x, np.nan), 0, math.inf)
