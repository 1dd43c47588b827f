from fastopt._many.answers import Answers
from fastopt._many.reading import Settings

class Lane:
    def __init__(self, answers: Answers, settings: Settings) -> None: ...
    @property
    def nbytes(self) -> int: ...
