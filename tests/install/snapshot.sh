#!/usr/bin/env bash
# snapshot.sh FOLDER  Makes a git repository of the working tree, so that what is not yet committed
# is tested too.
set -euo pipefail
top=$(realpath "$(dirname "$0")/../..")
mkdir "$1"
git -C "$top" ls-files -z --cached --others --exclude-standard |
    tar -C "$top" --null --ignore-failed-read -T - -c | tar -C "$1" -xo
git -C "$1" init -q -b main
git -C "$1" add -A
git -C "$1" -c user.name=test -c user.email=test@localhost commit -q -m Snapshot
