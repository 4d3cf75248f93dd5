#!/usr/bin/env bash
# layers.sh [FOLDER]  Fails unless every include under src/ points down.
set -euo pipefail
cd "${1:-$(dirname "$0")/../src}"

# Bottom first. Folders on one level do not include each other.
# A vendor back end is reached through the vtable only; the built-in host back end is open to all.
# HIP and HSA share backend/rocr.
levels="base backend ipc import,export,fence runtime copy api compat"

grep -rnE --include='*.[ch]' '^\s*#\s*include' -- * | awk -v levels="$levels" '
    function fail(why) { print "src/" where[1] ":" where[2] ": " why; failed = 1 }
    BEGIN {
        for (i = split(levels, level, " "); i > 0; i--)
            for (j = split(level[i], names, ","); j > 0; j--)
                rank[names[j]] = i
    }
    {
        split($0, where, ":")
        split($0, quoted, /["<>]/)
        split(where[1], from, "/")
        to_depth = split(quoted[2], to, "/")
        if (!(from[1] in rank))
            fail("scripts/layers.sh gives " from[1] " no level")
        else if (quoted[2] ~ /\.\./)
            fail("name " quoted[2] " from the top of src/")
        else if (to_depth < 2 || !(to[1] in rank))
            next
        else if (to[1] != from[1] && rank[to[1]] >= rank[from[1]])
            fail(from[1] " may not include " quoted[2])
        else if (from[2] == "preload" && quoted[2] == "backend/cuda/bind.h")
            next # It stands in front of the driver, and so calls it directly.
        else if (to[1] == "backend" && to_depth > 2 && to[2] != "host" &&
                 (from[1] != to[1] || (from[2] != to[2] && to[2] != "common" &&
                                       !(to[2] == "rocr" && from[2] ~ /^(hip|hsa)$/))))
            fail(quoted[2] " is private to its back end")
    }
    END { exit failed }'
