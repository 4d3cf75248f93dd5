#!/usr/bin/env bash
# wheel.sh DEPS [ARG...]  Builds the wheel from a git URL, as a user's pip does, installs it in a new
# environment outside the checkout, and runs pytest there.
set -euo pipefail
top=$(realpath "$(dirname "$0")/../..")
deps=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$top/tests/install/snapshot.sh" "$work/source"
cd "$work"

"$deps/conda/python/bin/python" -m venv --system-site-packages --without-pip venv
export PATH=$work/venv/bin:$PATH PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
python -m pip wheel --quiet --no-build-isolation --wheel-dir wheels "git+file://$work/source" \
    -C cmake.define.IPCCACHE_DEPS="$deps" -C cmake.define.IPCCACHE_WERROR=ON
rm -rf source
python -m pip install --quiet wheels/*.whl
python -B -m pytest --quiet --tb=short "$top/tests/python" "$@"
