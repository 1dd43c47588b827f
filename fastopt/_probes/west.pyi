from fastopt._types import Array

def add_deviation(
    mean: Array,
    squares: Array,
    sums: Array,
    signs: list[bool],
    g: Array,
    share: float,
    weight: float,
) -> bool: ...
