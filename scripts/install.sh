#!/usr/bin/env bash
# Install outside the checkout, and run the README's example.
# Usage: scripts/install.sh [sdist] [wheel] [git]
source "$(dirname "$0")/common.sh"

for route in ${@:-sdist wheel git}; do
    environment
    case $route in
        sdist) target=$(distribution sdist) ;;
        wheel) target=${wheel:-$(distribution wheel)} ;;
        git) target=git+file://$source ;;
        *) echo "unknown route: $route" >&2 && exit 2 ;;
    esac
    pip_install "$target"
    pip_install "fastopt[examples]" # the name finds the copy just installed
    example
    git -C "$source" ls-files fastopt/py.typed 'fastopt/*.pyi' | (cd "$(site_packages)" && xargs ls)
done
