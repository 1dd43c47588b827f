"""An objective that is made of another one's evaluations."""

from contextlib import AbstractContextManager
from typing import Any

from fastopt._objective.feeds import Feed
from fastopt._objective.objective import Objective


class Wrapper(Objective):
    """It is as accurate as its `inner` objective, which also deals with errors in `fun`."""

    def __init__(self, inner: Objective, feed: Feed) -> None:
        super().__init__(inner.layout, feed)
        self.inner, self.delegates = inner, True
        self.differenced, self.deterministic = inner.differenced, inner.deterministic
        self._price()

    def _price(self) -> None:
        """Set `cost`, which follows the inner one."""
        self.cost = self.inner.cost

    def close(self) -> None:
        self.inner.close()
        super().close()

    def save(self) -> dict[str, Any]:
        return {**self.inner.save(), **super().save()}

    def load(self, saved: dict[str, Any]) -> None:
        self.inner.load(saved)
        super().load(saved)
        self._price()

    @property
    def accuracy(self) -> float:
        return self.inner.accuracy

    @property
    def is_rough(self) -> bool:
        return self.inner.is_rough

    def accurately(self, scales: Any) -> AbstractContextManager[None]:
        return self.inner.accurately(scales)

    def sharpen(self) -> None:
        self.inner.sharpen()
        self._price()

    def allow_for(self, noise: float) -> None:
        self.inner.allow_for(noise)
        super().allow_for(noise)

    def follow(self, scales: Any) -> None:
        self.inner.follow(scales)
