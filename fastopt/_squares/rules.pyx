"""The `Settings` of a call, as the compiled solver reads them."""

cimport numpy as cnp

from fastopt._squares.residuals cimport data

cnp.import_array()


cdef Rules read(settings, Py_ssize_t n, Py_ssize_t m, double precision) except *:
    """They point into the `settings`, which must outlive them."""
    return Rules(
        n=n, m=m, ftol=settings.ftol, xtol=settings.xtol, gtol=settings.gtol,
        cosine=settings.minpack, bounded=settings.box is not None,
        scaled=settings.scales is not None, differenced=settings.scheme is not None,
        sparse=False, central=settings.scheme == "3-point", precision=precision,
        noise=settings.noise, shares=data(settings.shares), budget=settings.budget,
        probes_count=settings.probes_count,
    )
