"""A compiled `fun`, unpacked from a `scipy.LowLevelCallable`, and the rows that it can be given."""

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer

import ctypes
import re
import struct

import numpy as np

SIGNATURE = "double (intptr_t n, double *x, double *grad, double *row, void *user_data)"

# A signature names its types as the library that made it does. The keys are `struct`'s codes.
_INTEGERS = {
    "n": r"intptr_t|ptrdiff_t|(Py_)?ssize_t|npy_intp|__pyx_t_\w+_intp_t",
    "i": r"int|\w*int32_t",
    "l": r"long",
    "q": r"long ?long|PY_LONG_LONG|\w*int64_t",
}
_INTPTR = "|".join(
    [names for code, names in _INTEGERS.items() if struct.calcsize(code) == sizeof(intptr_t)]
)
_DOUBLE = r"(double|npy_double|npy_float64|__pyx_t_\w+_(float64|double)_t)"
_ARRAY = rf"(const )?{_DOUBLE}( const)? ?\* ?\w*"
_PATTERN = re.compile(
    rf"{_DOUBLE} ?\(({_INTPTR})( (?!long\b|double\b)\w+)?(, ?{_ARRAY}){{3}}, ?void ?\* ?\w*\)"
)


cdef class LowLevel:
    """It keeps the callable alive, and with it the code and `user_data`."""

    def __init__(self, fun):
        if not _PATTERN.fullmatch(fun.signature):
            raise TypeError(
                f"a compiled fun must have the signature '{SIGNATURE}', not '{fun.signature}'"
            )
        capsule = tuple.__getitem__(fun, 0)
        self.function = <Pointer>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
        self.user_data, self.owner = PyCapsule_GetContext(capsule), fun


def refuse_bare(fun):
    """Refuse a ctypes function or a Numba `cfunc` that cannot take an array as its `x`."""
    pointer = getattr(fun, "ctypes", fun)
    if not isinstance(pointer, ctypes._CFuncPtr):
        return
    first = getattr(pointer.argtypes[0], "_type_", None) if pointer.argtypes else "i"
    if isinstance(first, type) or first in tuple("ilqILQ"):  # a typed pointer, or an integer
        wrapped = "fun" if pointer is fun else "fun.ctypes"
        raise TypeError(
            f"pass a compiled fun as scipy.LowLevelCallable({wrapped}), "
            f"with the signature '{SIGNATURE}'"
        )


def as_matrix(columns, name):
    """The one 2-D array among the checked `columns` of a table, as a view."""
    if len(columns) > 1:
        raise ValueError(
            f"a compiled fun reads its row from one array, but {name} has {len(columns)}; "
            "join them with np.column_stack"
        )
    array = columns[0]
    if not isinstance(array, np.ndarray):
        raise TypeError(f"a compiled fun reads dense rows, but {name} is sparse; use its toarray()")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a compiled fun reads real numbers, but {name} holds {array.dtype}")
    if array.ndim > 2 or 0 in array.shape[1:]:
        raise ValueError(
            f"for a compiled fun, {name} must have the shape (rows, columns), not {array.shape}"
        )
    return array if array.ndim == 2 else array[:, None]
