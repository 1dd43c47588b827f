"""What many fits have found, and how `curve_fit` returns it."""

from typing import Any

import numpy as np

from fastopt._exact.verdict import Verdict
from fastopt._run.endings import Ending
from fastopt._run.result import Result
from fastopt._squares import messages, result
from fastopt._squares.curves import Curves
from fastopt._squares.settings import Settings
from fastopt._types import Array

REASONS = {v: Ending[v.name].reason for v in Verdict if v.name in Ending.__members__}
REASONS[Verdict.UNFINISHED] = "stopped"
VERDICTS = {reason: verdict for verdict, reason in reversed(REASONS.items())}
TEXTS = messages.MESSAGES | {
    "not_finite": "The data, the start or the model's values there are not finite, or too few.",
    "stopped": "An exception interrupted the run.",
}


class Answers:
    """`arrays` are written to as the fits end. Until then, a row has NaN and no covariance."""

    def __init__(self, curves: Curves, settings: Settings) -> None:
        k, n = curves.count, curves.n
        self.shape, self.settings = curves.shape, settings
        self.popt, self.pcov = np.full((k, n), np.nan), np.full((k, n, n), np.inf)
        self.cost, self.nfev = np.full(k, np.nan), np.zeros(k, np.longlong)
        self.verdicts = np.full(k, Verdict.UNFINISHED, np.int8)
        self.arrays = self.popt, self.pcov, self.cost, self.nfev, self.verdicts

    def _first(self, these: Array) -> str:
        index = [int(i) for i in np.unravel_index(these.argmax(), self.shape)]
        return f"first fit {index[0] if len(index) == 1 else index}"

    def summary(self) -> str:
        converged = self.verdicts == Verdict.CONVERGED
        lines = [f"{np.count_nonzero(converged):,} of {converged.size:,} fits converged."]
        budget = self.settings.budget_name
        for verdict in np.unique(self.verdicts[~converged]):
            these = self.verdicts == verdict
            text = TEXTS[REASONS[verdict]].format(budget=budget, inert="a parameter")
            lines.append(f"{np.count_nonzero(these):,} did not, {self._first(these)}: {text}")
        if (singular := converged & np.isinf(self.pcov[:, 0, 0])).any():
            lines.append(
                f"{np.count_nonzero(singular):,} converged with a singular covariance, "
                f"{self._first(singular)}: the data do not determine all the parameters."
            )
        return "\n".join(lines)

    def warning(self) -> str | None:
        if count := np.count_nonzero(np.isinf(self.pcov[:, 0, 0])):
            total = len(self.pcov)
            return f"{messages.SINGULAR} for {count:,} of {total:,} fits.\n{self.summary()}"
        return None

    def output(self, full: bool) -> tuple[Any, ...]:
        popt, pcov, cost, nfev, verdicts = (
            a.reshape(self.shape + a.shape[1:]) for a in self.arrays
        )
        if not full:
            return popt, pcov
        reasons = [REASONS.get(verdict, "") for verdict in sorted(Verdict)]
        ier = np.take([result.status(reason, self.settings) for reason in reasons], verdicts)
        info = {
            "reason": np.take(reasons, verdicts),
            "success": ier > 0,
            "cost": cost,
            "nfev": nfev,
        }
        return popt, pcov, info, self.summary(), ier

    def so_far(self) -> Result:
        """What an exception carries."""
        popt, pcov, info, message, ier = self.output(True)
        return Result(message=message, x=popt, pcov=pcov, status=ier, **info)
