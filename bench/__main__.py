"""Measure fastopt beside its peers, and print each figure beside its target, in Markdown.

With no section, this is `steps --quick`: the Adam step, in under a minute.

sections, and their parts for --only:
  steps        sizes, arrays, automatic, zeros
                                             one Optimizer.step
  runs         overhead, large, outside, mlp, blas, memory, lbfgs, bfgs, workers
                                             whole calls of minimize
  rows         tables                        sparse row updates
  linear       curves, text, epoch, softmax, scaling, streams
                                             the compiled linear objective
  many         fits, empty, scaling          thousands of problems in one call
  curves       nist, one, many, scaling      curve_fit and least_squares beside SciPy's
  compiled     minibatch                     a compiled fun beside a NumPy one
  gradients    jax, torch, autograd          jac="..." beside a hand-written bridge
  constraints  cutest, times, large          beside SLSQP and trust-constr
  interfaces   calls, training, estimators, others
                                             every way in, beside the strongest peer
  threads      scaling                       the threaded jobs, on 1, 2, 4, … threads
  mpi          speedup, exchange             two ranks on this machine
  convergence  defaults, exact, units, cutest, invariance, nist, fields, dense, hopping,
               minibatch, known, raw, rows, fits, verdicts, networks, patience, bowls, spsa
                                             runs with no learning rate
"""

import argparse
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from .peers.rules import RULES
from .report import Report, machine
from .settings import Settings

SECTIONS = (
    "steps",
    "runs",
    "rows",
    "linear",
    "many",
    "curves",
    "compiled",
    "gradients",
    "constraints",
    "interfaces",
    "threads",
    "mpi",
    "convergence",
)


def main(argv: Sequence[str] | None = None) -> None:
    """Run one section."""
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("section", nargs="?", choices=SECTIONS)
    add("--only", nargs="+", metavar="PART", help="the parts to run")
    add("--quick", action="store_true", help="fewer methods, peers, sizes and rounds")
    methods = [*RULES, "lbfgs", "bfgs"]
    add("--methods", nargs="+", choices=methods, metavar="NAME", help="for steps and convergence")
    add("--sizes", nargs="+", type=lambda text: int(float(text)), help="parameters or rows: 1e5")
    add("--dtypes", nargs="+", choices=("float32", "float64"), help="for steps")
    add("--rounds", type=int, help="samples of each timing, or seeds")
    add("--data", type=Path, default=Path("data"), help="see bench/problems/datasets.py")
    add("--out", type=Path, help="a folder for JSON and plots")
    args = parser.parse_args(argv)

    section = args.section or "steps"
    parts = import_module(f"bench.{section}").PARTS
    if unknown := set(args.only or ()) - set(parts):
        parser.error(f"{section} has no part {', '.join(unknown)}; it has {', '.join(parts)}")
    if {"lbfgs", "bfgs"} & set(args.methods or ()) and section != "convergence":
        parser.error("lbfgs and bfgs are for convergence; to time them, use runs --only lbfgs bfgs")
    quick = args.quick or not args.section
    settings = Settings(quick, args.data, args.methods, args.sizes, args.dtypes, args.rounds)
    report, began = Report(section, args.out), time.perf_counter()
    report.note(machine())
    if section != "convergence":
        report.note("Times are medians of interleaved turns, ± half the interquartile range.")
    for name in args.only or parts:
        with report.skipping(name):
            parts[name](settings, report)
    report.close()
    print(f"This took {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
