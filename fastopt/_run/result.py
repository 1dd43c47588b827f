"""SciPy's result, made to print any parameters; and how an exception carries one."""

from typing import Any

from scipy.optimize import OptimizeResult


def _printable(value: Any) -> Any:
    """SciPy prints a dict only if it has keys, and they are strings."""
    if not isinstance(value, dict):
        return value
    return {str(key): _printable(item) for key, item in value.items()} or "{}"


class Result(OptimizeResult):  # type: ignore[misc]
    def __repr__(self) -> str:
        return repr(OptimizeResult({name: _printable(value) for name, value in self.items()}))


def attach(error: BaseException, result: Result) -> None:
    """An exception's own `result` is left alone, but that of a run inside `fun` is replaced."""
    if isinstance(getattr(error, "result", result), Result):
        vars(error)["result"] = result
