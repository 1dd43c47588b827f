#!/usr/bin/env bash
# Build and test with a compiler that refuses -fopenmp, as Apple's clang does.
source "$(dirname "$0")/common.sh"

cat >cc <<END
#!/bin/sh
case " \$* " in *" -fopenmp "*) echo "unsupported option '-fopenmp'" >&2 && exit 1 ;; esac
exec ${CC:-cc} "\$@"
END
chmod +x cc

environment
CC=$scratch/cc install_source
expect openmp False
expect threads 1
example
suite
