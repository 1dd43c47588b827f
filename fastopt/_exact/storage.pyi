from fastopt._types import Array

class Stored:
    @property
    def storage(self) -> Array: ...
