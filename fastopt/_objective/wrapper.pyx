"""An objective that is made of another one's evaluations."""


cdef class Wrapper(Objective):
    """It is as accurate as its `inner` objective, which also deals with errors in `fun`."""

    def __init__(self, Objective inner, feed):
        super().__init__(inner.layout, feed)
        self.inner, self.delegates = inner, True
        self.differenced, self.deterministic = inner.differenced, inner.deterministic
        self._price()

    def _price(self):
        """Set `cost`, which follows the inner one."""
        self.cost = self.inner.cost

    def close(self):
        self.inner.close()
        super().close()

    def is_stale(self):
        return self.inner.is_stale()

    def save(self):
        return {**self.inner.save(), **super().save()}

    def load(self, saved):
        self.inner.load(saved)
        super().load(saved)
        self._price()

    @property
    def accuracy(self):
        return self.inner.accuracy

    @property
    def is_rough(self):
        return self.inner.is_rough

    def accurately(self, scales):
        return self.inner.accurately(scales)

    def sharpen(self):
        self.inner.sharpen()
        self._price()

    def allow_for(self, noise):
        self.inner.allow_for(noise)
        super().allow_for(noise)

    def follow(self, scales):
        self.inner.follow(scales)
