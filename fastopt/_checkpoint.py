"""A `State` on disk: an `.npz` archive of arrays and one JSON header. It holds no pickle."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from fastopt._state import State

FORMAT = 1
HEADER = "fastopt"


def write(path: Path, state: State) -> None:
    """Replace `path` in one move, so that a crash or a full disk leaves the last good file."""
    arrays: dict[str, Any] = {}
    values: dict[str, dict[str, Any]] = {part: {} for part in state.parts}
    for part, saved in state.parts.items():
        for name, value in saved.items():
            if isinstance(value, np.ndarray):
                arrays[f"{part}.{name}"] = value
            else:
                values[part][name] = value
    header = {"format": FORMAT, "identity": state.identity, "values": values, "arrays": [*arrays]}
    arrays[HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    draft = path.with_name(path.name + ".tmp")
    try:
        with draft.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        reason = f"could not write the checkpoint: {error.strerror or error}"
        raise OSError(error.errno, reason, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> State:
    """The state in a file, or a ValueError that says why it holds none."""
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if HEADER in archive:
                header = json.loads(archive[HEADER].tobytes())
                if header["format"] <= FORMAT:
                    for key in header["arrays"]:
                        part, name = key.split(".", 1)
                        header["values"][part][name] = archive[key]
                    return State(header["identity"], header["values"])
                fault = (
                    f"has format version {header['format']}, from a newer fastopt; "
                    f"this one reads up to version {FORMAT}, so upgrade it"
                )
            else:
                fault = "is not a fastopt checkpoint"
        except MemoryError:
            raise
        except Exception as error:  # zipfile, JSON and NumPy each fail in several ways
            raise ValueError(
                f"{path} is damaged, cut off, or not a fastopt checkpoint: {error}"
            ) from error
    raise ValueError(f"{path} {fault}")
