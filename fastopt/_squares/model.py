"""Calls a model on the parameters of many fits at once, and finds out one that cannot take them."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastopt._squares.data import FLOAT, as_reals, is_column
from fastopt._squares.values import as_real, as_values
from fastopt._types import Array
from fastopt._vectors import GOLDEN

ROUNDINGS = 1e4  # by which a row's values may differ when it is computed alone


class NotVectorised(Exception):
    """The model does not broadcast over columns of parameters, or it mixes their rows."""


class Model:
    """Parameters have shape (n, k, 1), and values (k, m). Points that are not `known` get 0."""

    def __init__(
        self, f: Callable[..., Any], xdata: Any, known: Array | None, m: int, first: Array
    ) -> None:
        """`first` is one fit's start. pandas' columns do not broadcast, so rows get an array."""
        self.f, self.xdata, self.m, self.rounds = f, xdata, m, 0
        self.shared = as_reals(xdata, "xdata") if is_column(xdata) else xdata
        self.unknown = None if known is None or known.all() else ~known
        fresh = np.empty(0)
        self.takes_scalars, self.unshared = True, sys.getrefcount(fresh)
        try:
            returned = f(xdata, *first)
        except Exception as error:  # it may be written for columns alone
            self.takes_scalars = False
            try:
                returned = f(xdata, *first[:, None, None].copy())
            except Exception:
                raise NotVectorised from error
        values, self.precision = as_real(returned, "f")
        as_values(values[0] if values.shape == (1, self.m) else values, self.m, True)

    def evaluate(self, points: Array, ends: list[int], most: int) -> list[Array]:
        """The values of groups of points, from calls of up to `most` rows that each take whole
        groups. One row, from anywhere in them, is also computed alone.
        """
        values, first, row = [], 0, int((self.rounds + 1) * GOLDEN % 1 * ends[-1])
        for end, following in zip(ends, [*ends[1:], math.inf], strict=True):
            if following - first > most:
                values.append(self._guarded(points[:, first:end]))
                if first <= row < end:
                    self._compare(values[-1][row - first], points[:, row, 0])
                first = end
        self.rounds += 1
        return values

    def check_extremes(self, popt: Array) -> None:
        """A model that takes a maximum over the rows, or the like, may go wrong only for these."""
        if (finite := np.isfinite(popt).all(axis=1)).any():
            popt = popt if finite.all() else popt[finite]
            rows = popt[[pick(column) for column in popt.T for pick in (np.argmin, np.argmax)]]
            for values, row in zip(self._guarded(rows.T[..., None]), rows, strict=True):
                self._compare(values, row)

    def _call(self, parameters: Array) -> Array:
        values: Array = self.f(self.shared, *parameters)
        shape = parameters.shape[1], self.m
        if not (
            type(values) is np.ndarray
            and values.shape == shape
            and values.dtype is FLOAT
            and values.flags.carray
        ):
            values = as_real(values, "f")[0]
            if values.shape not in (shape, (shape[0], 1)):
                raise NotVectorised
            values = np.ascontiguousarray(np.broadcast_to(values, shape))
        if self.unknown is not None:
            return np.where(self.unknown, 0, values)
        is_ours = values.base is None and sys.getrefcount(values) <= self.unshared
        return values if is_ours else values.copy()  # the model may write to its own array again

    def _guarded(self, parameters: Array) -> Array:
        """As for one fit, an error at a trial point makes only that point's values NaN."""
        try:
            return self._call(parameters.copy())
        except Exception as error:
            if not self.rounds:
                raise NotVectorised from error
            if not isinstance(error, ValueError | ArithmeticError):
                raise
        if parameters.shape[1] == 1:
            return np.full((1, self.m), np.nan)
        halves = np.array_split(parameters, 2, axis=1)
        return np.concatenate([self._guarded(half) for half in halves])

    def _compare(self, together: Array, parameters: Array) -> None:
        try:
            alone = self.f(
                self.xdata, *(parameters if self.takes_scalars else parameters[:, None, None])
            )
        except (ValueError, ArithmeticError):
            return
        if type(alone) is np.ndarray and alone.tobytes() == together.tobytes():
            return
        alone = as_real(alone, "f")[0].ravel()
        alone = alone if self.unknown is None else np.where(self.unknown, 0, alone)
        slack = ROUNDINGS * self.precision * abs(together).max()
        if np.isfinite(alone).all() and not abs(alone - together).max() <= slack:
            raise NotVectorised
