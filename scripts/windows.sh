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
CC=x86_64-w64-mingw32-gcc LDSHARED="x86_64-w64-mingw32-gcc -shared -static" SETUPTOOLS_EXT_SUFFIX=.pyd \
    CPPFLAGS="-DMS_WIN64 -I$system/include -I$packages/numpy/_core/include" \
    "$python" setup.py --quiet build_ext --inplace --library-dirs "$system/libs" --libraries python312

# Wine's own C runtime lacks functions that NumPy calls.
export WINEPREFIX=$scratch/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n,b
export WINEPATH=$system/Library/bin PYTHONPATH=$source PYTHONUTF8=1
python=$system/python.exe
example wine
wine "$python" -m pytest --quiet
