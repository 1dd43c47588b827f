"""Builds the Cython modules, and the SIMD loops once for each instruction set."""

import os
import sys
import sysconfig
import tempfile
import zlib
from pathlib import Path

import numpy
from Cython import Tempita
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# Instruction set: its flags for GCC and clang, and for MSVC. `_kernels/isa.py` picks at import.
INSTRUCTION_SETS = {"baseline": ("", "")}
UNIVERSAL = sysconfig.get_platform().endswith("universal2")  # x86-64 and ARM in one macOS binary
if UNIVERSAL or sysconfig.get_platform().endswith(("x86_64", "amd64")):
    INSTRUCTION_SETS["avx2"] = ("-mavx2", "/arch:AVX2")
    INSTRUCTION_SETS["avx512"] = (
        "-mavx512f -mavx512vl -mavx512dq -mavx512bw -mprefer-vector-width=512",
        "/arch:AVX512",
    )

# None of these changes a result. Without contraction every instruction set gives the same bits;
# sqrt vectorises only without errno, and a comparison only when it may not trap.
FLAGS = (
    "-O3 -g0 -fno-math-errno -fno-trapping-math -ffp-contract=off -fno-strict-aliasing -fno-wrapv",
    "/O2 /fp:precise",
)
# Apple's clang has OpenMP, but not its library. Homebrew, conda and MacPorts put that here.
HOMEBREW = [os.environ.get("HOMEBREW_PREFIX", "/opt/homebrew"), "/usr/local"]
PREFIXES = [*(f"{brew}/opt/libomp" for brew in HOMEBREW), sys.base_prefix]
LIBOMP = [(f"{prefix}/include", f"{prefix}/lib") for prefix in PREFIXES]
LIBOMP.append(("/opt/local/include/libomp", "/opt/local/lib/libomp"))
THREADED = "fastopt._kernels.threads"

CHECKED = bool(os.environ.get("FASTOPT_BOUNDSCHECK"))
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
}
SHARED = "fastopt._kernels.cython_support"  # Cython's memoryview code, compiled once for all
GENERATED = Path("build", "checked" if CHECKED else "cython")


class Build(build_ext):
    """Adds the flags that suit the compiler, and OpenMP where it has it."""

    def build_extensions(self) -> None:
        msvc = self.compiler.compiler_type == "msvc"
        mingw = not msvc and "mingw" in self.compiler.compiler_type + self.compiler.compiler_so[0]
        for extension in self.extensions:
            isa = extension.name.rpartition("_")[2]
            extension.extra_compile_args = FLAGS[msvc].split()
            for flag in INSTRUCTION_SETS.get(isa, ("", ""))[msvc].split():
                extension.extra_compile_args += ["-Xarch_x86_64", flag] if UNIVERSAL else [flag]
            if mingw and isa in ("avx2", "avx512"):  # GCC cannot align Windows' stack for these
                extension.extra_compile_args.append("-Wa,-muse-unaligned-vector-move")
            if extension.name == THREADED:
                compiling, extension.extra_link_args = self.openmp(msvc)
                extension.extra_compile_args += compiling
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()

    def openmp(self, msvc: bool) -> tuple[list[str], list[str]]:
        """The first flags that work, for compiling and for linking."""
        ways = [(["/openmp"], []) if msvc else (["-fopenmp"], ["-fopenmp"])]
        ways += [
            (
                ["-Xpreprocessor", "-fopenmp", f"-I{headers}"],
                [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lomp"],
            )
            for headers, lib in LIBOMP
            if not msvc and Path(headers, "omp.h").exists()
        ]
        for flags in ways:
            if self.builds_with(*flags):
                return flags
        self.warn("no OpenMP: fastopt will step on one thread")
        return [], []

    def builds_with(self, compiling: list[str], linking: list[str]) -> bool:
        """Whether a small OpenMP program does."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=compiling)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=linking)
            except (CompileError, LinkError):
                return False
        return True


def sources() -> dict[str, Path]:
    """Each module's Cython source. A template of loops is written out once per instruction set."""
    found = {".".join(p.with_suffix("").parts): p for p in sorted(Path("fastopt").rglob("*.pyx"))}
    # Cython does not see what a generated file cimports, so an edited rule must change its text.
    inlined = b"".join(p.read_bytes() for p in sorted(Path("fastopt/_kernels").glob("*.pxd")))
    GENERATED.mkdir(parents=True, exist_ok=True)
    for template in sorted(Path("fastopt/_kernels").glob("*.pyx.tp")):
        loops = Tempita.sub(template.read_text(encoding="utf-8"))
        loops += f"# Inlines the .pxd files with the checksum {zlib.crc32(inlined)}.\n"
        for isa in INSTRUCTION_SETS:
            name = f"{template.name.removesuffix('.pyx.tp')}_{isa}"
            path = found[f"fastopt._kernels.{name}"] = GENERATED / f"{name}.pyx"
            if not path.exists() or path.read_text(encoding="utf-8") != loops:
                path.write_text(loops, encoding="utf-8")
    return found


extensions = [
    Extension(
        name,
        [path.as_posix()],
        include_dirs=[numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    )
    for name, path in sources().items()
]
setup(
    ext_modules=cythonize(
        [*extensions, Extension(SHARED, [])],
        build_dir=str(GENERATED),
        include_path=["."],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED,
    ),
    cmdclass={"build_ext": Build},
)
