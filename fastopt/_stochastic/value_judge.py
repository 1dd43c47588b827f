"""The verdict on a noisy `fun` that has neither a gradient nor batches."""

from fastopt._stochastic.stream_judge import StreamJudge


class ValueJudge(StreamJudge):
    def __init__(self, problem, descent, budget, spacing):
        super().__init__(problem, descent, budget)
