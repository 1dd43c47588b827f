"""What this build of fastopt runs on."""

from typing import Any

from fastopt._input.checks import one_of
from fastopt._kernels import isa, threads


def show_config(mode: str = "stdout") -> dict[str, Any] | None:
    """Show the instruction set in use, whether OpenMP is built in, and the most threads.

    The environment variable ``FASTOPT_ISA`` (``baseline``, ``avx2`` or ``avx512``) caps the
    instruction set. It is read at import.

    Parameters
    ----------
    mode : {"stdout", "dicts"}, default "stdout"
        Print them, or return them under the keys ``isa``, ``openmp`` and ``threads``.

    Examples
    --------
    >>> import fastopt
    >>> sorted(fastopt.show_config(mode="dicts"))
    ['isa', 'openmp', 'threads']
    """
    if one_of("stdout", "dicts")("mode", mode) == "dicts":
        return {"isa": isa.NAME, "openmp": threads.OPENMP, "threads": threads.available()}
    print(f"instruction set: {isa.NAME} (available: {', '.join(isa.AVAILABLE)})")
    print(f"OpenMP: {'yes' if threads.OPENMP else 'no'}")
    print(f"threads: up to {threads.available()}")
    return None
