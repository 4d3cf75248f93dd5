#!/usr/bin/env bash
# lint.sh check|fix [FILE...]  Runs the formatters and linters for ./dev, by default on every file.
set -euo pipefail
mode=$1
shift

files=("$@")
(($#)) || mapfile -t files < <(git ls-files --cached --others --exclude-standard)
((${#files[@]})) || { echo "lint: git lists no files here" >&2 && exit 1; }

code=() units=() python=() typed=() shell=()
for file in "${files[@]}"; do
    [[ -f $file ]] || (($#)) || continue
    case $file in
    *.c | *.cpp) code+=("$file") units+=("$file") ;;
    *.h | *.hpp | *.cu) code+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py | *.pyi) python+=("$file") typed+=("$file") ;;
    *.sh | dev | .ci/run) shell+=("$file") ;;
    esac
done

# on LIST COMMAND...  Goes on after a failure, so that one run shows every finding.
failed=()
on() {
    local -n list=$1
    shift
    ((${#list[@]} == 0)) || "$@" "${list[@]}" || failed+=("$1")
}

# A source that is built several times over is checked once.
# shellcheck disable=SC2317 # Called through `on`.
tidy() {
    mkdir -p build/clang/tidy
    python3 -c 'import json, sys
json.dump(list({entry["file"]: entry for entry in json.load(sys.stdin)}.values()), sys.stdout)' \
        <build/clang/compile_commands.json >build/clang/tidy/compile_commands.json
    printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p build/clang/tidy 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
}

if [[ $mode == fix ]]; then
    on code clang-format -i
    on python ruff format
else
    on code clang-format --dry-run -Werror
    scripts/layers.sh || failed+=(layers)
    scripts/structure.py build/clang || failed+=(structure)
    on shell shellcheck -x
    on python ruff format --check
    on python ruff check
    on typed mypy --strict --ignore-missing-imports
    on units tidy
fi
((${#failed[@]} == 0)) || { echo "lint: failed: ${failed[*]}" >&2 && exit 1; }
