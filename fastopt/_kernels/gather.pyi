from fastopt._types import Array

def gather_rows(
    data: Array, indices: Array, indptr: Array, rows: Array
) -> tuple[Array, Array, Array]: ...
