#!/usr/bin/env bash
# Cross-compile for Windows with MinGW, and test under Wine with conda-forge's Python and PyPI's wheels.
# Needs Debian's gcc-mingw-w64-x86-64 and wine, and micromamba.
source "$(dirname "$0")/common.sh"

system=$scratch/windows
packages=$system/Lib/site-packages
micromamba create --yes --quiet --prefix "$system" --platform win-64 --channel conda-forge python=3.12

environment
pip_install $(requirements requires)
pip_install --target "$packages" --python-version 3.12 --only-binary :all: --platform win_amd64 \
    $(requirements 'dependencies\|test') colorama tzdata

cd "$source"
CC=x86_64-w64-mingw32-gcc LDSHARED="x86_64-w64-mingw32-gcc -shared" SETUPTOOLS_EXT_SUFFIX=.pyd \
    CPPFLAGS="-I$system/include -I$packages/numpy/_core/include" \
    "$python" setup.py --quiet build_ext --inplace --library-dirs "$system/libs" --libraries python312
for runtime in libgomp-1 libgcc_s_seh-1 libwinpthread-1; do
    cp "$(x86_64-w64-mingw32-gcc -print-file-name=$runtime.dll)" "$system"
done

# Wine lacks functions that NumPy calls in the C runtime, and that Python's _wmi calls.
rm "$system/DLLs/_wmi.pyd"
export WINEPREFIX=$scratch/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n,b
export WINEPATH=$system/Library/bin PYTHONPATH=Z:$source PYTHONUTF8=1
winecfg -v win10
python=$system/python.exe
piped() { : | wine "$@" 2>&1 | cat; } # under Wine, Python cannot use a file as its output
example piped
piped "$python" -m pytest --quiet
