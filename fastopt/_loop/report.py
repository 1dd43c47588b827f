"""What the user sees of a run as it goes: the callback, the iterates and the progress bar."""

from collections.abc import Callable
from typing import Any

from scipy.optimize import OptimizeResult
from tqdm import tqdm

from fastopt._input.checks import UNLIMITED, signature
from fastopt._loop.epochs import Epochs
from fastopt._loop.scipy_fields import trust_constr_fields
from fastopt._run.descent import Descent
from fastopt._run.problem import Problem
from fastopt._run.result import Result
from fastopt._types import Tree


def wants_result(callback: Callable[..., Any]) -> bool:
    """As in SciPy, the parameter's name selects the callback's form."""
    found = signature(callback)
    return found is not None and set(found.parameters) == {"intermediate_result"}


class Report:
    descent: Descent
    epochs: Epochs

    def __init__(self, problem: Problem) -> None:
        self.export = problem.layout.export
        self.callback = problem.callback
        self.wants_result = self.callback is not None and wants_result(self.callback)
        self.is_trust_constr = problem.scipys_name == "trust-constr"
        self.wants_both = self.is_trust_constr and not self.wants_result  # x, and a result
        self.allvecs: list[Tree] | None = [] if problem.options.get("return_all") else None
        self.disp = problem.options.get("disp", False) and problem.ranks.rank == 0
        self.every_step, self.to_noise = problem.every_step, problem.to_noise
        self.bar: tqdm[Any] | None = None

    @property
    def due(self) -> int:
        return self.descent.nit + 1 if self.every_step else UNLIMITED

    def start(self, steps: int) -> None:
        if self.allvecs is not None:
            self.allvecs.append(self.export(self.descent.x))
        if self.disp:
            total = steps if steps < UNLIMITED else None
            self.bar = tqdm(total=total, initial=self.descent.nit, unit="step")

    def step(self) -> bool:
        """Report the latest steps, and say whether the callback asks to stop."""
        descent = self.descent
        if self.bar is not None:
            self.bar.set_postfix_str(self._postfix(), refresh=False)
            self.bar.update(descent.nit - self.bar.n)
        if self.allvecs is not None:
            self.allvecs.append(self.export(descent.x))
        if self.callback is None:
            return False
        x, nit = self.export(descent.x), descent.nit
        if self.wants_result or self.wants_both:
            now = Result(x=x, fun=descent.f, nit=nit, epoch=self._epoch())
            now.update(trust_constr_fields(descent) if self.is_trust_constr else {})
        try:
            if self.wants_result:
                self.callback(intermediate_result=now)
            elif self.wants_both:
                return bool(self.callback(x, now))
            else:
                self.callback(x)
        except StopIteration:
            return True
        return False

    def _epoch(self) -> int:
        """A finish that follows minibatch steps goes on counting passes."""
        descent = self.descent
        passes = self.to_noise and descent.objective.joined
        return int(descent.objective.passes) if passes else descent.nit // descent.per_epoch

    def close(self) -> None:
        if self.bar is not None:
            self.bar.set_postfix_str(self._postfix(), refresh=False)
            self.bar.close()

    def summarise(self, result: OptimizeResult) -> None:
        if self.disp:
            print(result.message)
            print(f"fun: {result.fun:.8g}, steps: {result.nit}, evaluations: {result.nfev}")
            if best := self._best():
                print(f"best validation: {best}")

    def _postfix(self) -> str:
        text, curve = f"fun={self.descent.f:.6g}", self.epochs.curve
        if curve.size:
            latest = curve[-1, 1] if self.epochs.final is None else self.epochs.final
            text += f", validation={latest:.6g}"
        return f"{text}, best={best}" if (best := self._best()) else text

    def _best(self) -> str:
        """The lowest validation loss and its epoch, if there is one."""
        epochs = self.epochs
        x, _, step = epochs.choice()
        if x is None:
            return ""
        loss = min(epochs.lowest, epochs.opening) if x is epochs.best else epochs.final
        epoch = "" if step is None else f" at epoch {round(step / epochs.per_epoch, 2):.12g}"
        return f"{loss:.6g}{epoch}"
