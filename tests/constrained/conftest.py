import pytest

from fastopt._loop import assembly


@pytest.fixture(params=["sqp", "lagrangian"])
def each_solver(request, monkeypatch):
    """Small problems go to SQP, and then to the solver of large ones."""
    if request.param == "lagrangian":
        monkeypatch.setattr(assembly, "SQP_VARIABLES", 0)
        monkeypatch.setattr(assembly, "SQP_ENTRIES", 0)
