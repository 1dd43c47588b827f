"""Prints Markdown tables and verdicts, and saves them as JSON beside the plots."""

import json
import operator
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import fastopt

from .problems.datasets import source

RELATIONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}
PACKAGES = "numpy", "scipy", "torch", "jax", "optax", "numba", "scikit-learn", "mpi4py"


def power(size: float) -> str:
    """A round number in the form 2e7."""
    mantissa, exponent = f"{size:e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"


def machine() -> str:
    """The hardware and the versions, in a sentence."""
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t: ")
    versions = [f"Python {platform.python_version()}", f"fastopt {fastopt.__version__}"]
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    config = fastopt.show_config(mode="dicts") or {}
    return (
        f"{cpu}, {os.cpu_count()} CPUs, {config['isa']}, up to {config['threads']} threads; "
        f"{platform.system()}; {', '.join(versions)}."
    )


class Report:
    """One section's output. With a folder `out`, it is also kept there."""

    def __init__(self, section: str, out: Path | None) -> None:
        self.section, self.out = section, out
        self.tables: dict[str, list[Mapping[str, Any]]] = {}
        self.targets: list[Mapping[str, Any]] = []
        self.notes: list[str] = []
        if out:
            out.mkdir(parents=True, exist_ok=True)

    def note(self, text: str) -> None:
        """Print a paragraph, unless it was printed before."""
        if text not in self.notes:
            self.notes.append(text)
            print(text, end="\n\n", flush=True)

    def table(self, title: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Print rows that map each column's name to a cell."""
        if not rows:
            return
        self.tables[title] = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row))
        lines = [columns, *([_cell(row.get(name)) for name in columns] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        print(f"### {title}\n")
        for line in lines:
            print("|", " | ".join(map(str.ljust, line, widths)), "|")
        print(flush=True)

    def target(self, what: str, measured: float, relation: str, bound: float) -> None:
        """Keep a figure and its target for the closing table."""
        met = "yes" if RELATIONS[relation](measured, bound) else "**no**"
        self.targets.append(
            {"figure": what, "measured": measured, "target": f"{relation} {bound:g}", "met": met}
        )

    @contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """Leave a block that needs a missing package or data file, and say so."""
        try:
            yield
        except ModuleNotFoundError as error:
            if str(error.name).startswith(("fastopt", "bench")):
                raise
            self.note(f"Skipped {name}: {error.name} is not installed.")
        except FileNotFoundError as error:
            path = Path(error.filename)
            self.note(f"Skipped {name}: there is no {path} (see --data). {source(path)}")

    @contextmanager
    def figure(self, name: str, rows: int, columns: int) -> Iterator[Any]:
        """Give a grid of axes, then save it. Only for a report with a folder."""
        from matplotlib.figure import Figure

        assert self.out
        figure = Figure((4.6 * columns + 2, 3.6 * rows), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False)
        entries = {}
        for axes in figure.axes:
            handles, labels = axes.get_legend_handles_labels()
            entries.update(zip(labels, handles, strict=True))
            axes.grid(alpha=0.3)
        figure.legend(entries.values(), entries, loc="outside right upper", frameon=False)
        figure.savefig(self.out / f"{name}.png", dpi=110)

    def close(self) -> None:
        """Print the targets, and write the JSON."""
        self.table("Targets", self.targets)
        if self.out:
            text = json.dumps({"notes": self.notes, "tables": self.tables}, default=vars, indent=1)
            (self.out / f"{self.section}.json").write_text(text)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 999.5 <= value < 1e6 else f"{value:.3g}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
