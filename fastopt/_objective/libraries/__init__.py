"""Gradients from JAX, PyTorch or autograd. Each has a module here, imported only when named."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from fastopt._input.form import Form
from fastopt._objective.libraries.bridge import Bridge
from fastopt._types import Tree


def bridge_to(library: str) -> type[Bridge]:
    try:
        import_module(library)
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        message = f"jac={library!r} needs the package {library}: pip install {library}"
        raise ModuleNotFoundError(message, name=library) from None
    kind: type[Bridge] = import_module(f"{__name__}.with_{library}").BRIDGE
    return kind


def in_arrays_of(library: str, function: Callable[[Tree], Any]) -> Callable[[Tree], Any]:
    """A function of the library's arrays, as one of NumPy's."""
    adopt = bridge_to(library).adopt

    def adopting(x: Tree) -> Any:
        form = Form(x, in_place=True)
        return function(form.build(map(adopt, form.leaves(x, "x"))))

    return adopting
