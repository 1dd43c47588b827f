"""A compiled `fun`, unpacked from a `scipy.LowLevelCallable`."""

from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer

import ctypes
import re

SIGNATURE = "double (intptr_t n, double *x, double *grad, double *row, void *user_data)"

# A signature names its types as the library that made it does.
_WORDS = ["intptr_t", "npy_intp", "Py_ssize_t", "ssize_t", ctypes.c_ssize_t.__name__[2:]]
_ARRAY = r"(const )?double( const)? ?\*"
_PATTERN = re.compile(
    rf"double ?\(({'|'.join(_WORDS)})( \w+)?(, ?{_ARRAY} ?\w*){{3}}, ?void ?\* ?\w*\)"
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
