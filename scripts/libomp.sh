#!/usr/bin/env bash
# Build as on a Mac with Homebrew's libomp: by a clang that takes -fopenmp only for its preprocessor.
# Needs Debian's clang and libomp-dev.
source "$(dirname "$0")/common.sh"

cat >cc <<'END'
#!/bin/sh
case " $* " in *" -Xpreprocessor -fopenmp "*) ;; *" -fopenmp "*) exit 1 ;; esac
exec clang "$@"
END
chmod +x cc
mkdir -p opt/libomp/{include,lib}
ln -s "$(clang -print-file-name=include/omp.h)" opt/libomp/include
ln -s "$(clang -print-resource-dir)"/../../libomp.so* opt/libomp/lib

environment
CC=$scratch/cc HOMEBREW_PREFIX=$scratch install_source
expect openmp True
example
PYTEST_ADDOPTS=${PYTEST_ADDOPTS:-tests/kernels} suite
