#!/usr/bin/env bash
# Cross-compile for aarch64, and test under QEMU with Debian's arm64 Python and PyPI's wheels.
# Needs Debian's gcc-aarch64-linux-gnu and qemu-user-static, and `dpkg --add-architecture arm64`.
source "$(dirname "$0")/common.sh"

version=$(apt-cache show --no-all-versions python3:arm64 | grep -Po '^Version: \K3\.\d+')
system=$scratch/arm64
apt-get download $(apt-cache depends --recurse --important {python,libpython}"$version"{,-dev}:arm64 \
    libgomp1:arm64 libstdc++6:arm64 | grep -E '^[a-z].*:arm64$')
for package in *.deb; do dpkg -x "$package" "$system"; done

environment
pip_install $(requirements requires)
pip_install --target "$system/usr/lib/python3/dist-packages" --python-version "$version" \
    --only-binary :all: --platform=manylinux_2_{17,24,26,27,28,31,34}_aarch64 \
    --platform manylinux2014_aarch64 $(requirements 'requires\|dependencies\|test') pytest-xdist
(cd "$source" && "$python" setup.py --quiet egg_info) # this runs Cython, which is slow to emulate

# The tests start new interpreters, so this one names itself as the executable.
python=$system/usr/bin/python
cat >"$python" <<END
#!/bin/sh
exec qemu-aarch64-static -cpu cortex-a72 -L "$system" -0 "$python" "$python$version" "\$@"
END
chmod +x "$python"

cd "$source"
export CPPFLAGS="-idirafter $system/usr/include" # a test compiles a module too
"$python" setup.py --quiet build_ext --inplace
export PYTHONPATH=$source
example
"$python" -m pytest --quiet -k "not running_out_of_memory" # QEMU ignores a limit on memory
