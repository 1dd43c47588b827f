"""A `State` on disk: an `.npz` archive of arrays and one JSON header. It holds no pickle."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fastopt._state import FORMAT, NewerFormat, State, check_format, upgraded

HEADER = "fastopt"
PAUSES = (0.01, 0.1, 0.5, 2.0)  # seconds between tries at the renaming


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
    header = {"format": FORMAT, "identity": state.identity, "versions": state.versions}
    text = json.dumps(header | {"values": values, "arrays": [*arrays]})
    arrays[HEADER] = np.frombuffer(text.encode(), np.uint8)
    draft = path.with_name(path.name + ".tmp")
    try:
        with draft.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        _rename(draft, path)
    except OSError as error:
        reason = f"could not write the checkpoint: {error.strerror or error}"
        raise OSError(error.errno, reason, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _rename(draft: Path, path: Path) -> None:
    """On Windows it fails while a virus scanner, or any other reader, has either file open."""
    for pause in PAUSES:
        with suppress(OSError):
            return os.replace(draft, path)
        time.sleep(pause)
    return os.replace(draft, path)


def read(path: Path) -> State:
    """The state in a file, or a ValueError that says why it holds none."""
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if HEADER in archive:
                header = json.loads(archive[HEADER].tobytes())
                check_format(header["format"], str(path))
                parts = header.pop("values")
                for key in header.pop("arrays"):
                    part, name = key.split(".", 1)
                    parts[part][name] = archive[key]
                return upgraded(**header, parts=parts)
        except (MemoryError, NewerFormat):
            raise
        except Exception as error:  # zipfile, JSON and NumPy each fail in several ways
            raise ValueError(
                f"{path} is damaged, cut off, or not a fastopt checkpoint: {error}"
            ) from error
    raise ValueError(f"{path} is not a fastopt checkpoint")
