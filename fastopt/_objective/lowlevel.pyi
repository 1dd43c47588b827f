from scipy import LowLevelCallable

SIGNATURE: str

class LowLevel:
    def __init__(self, fun: LowLevelCallable) -> None: ...
