#!/usr/bin/env bash
# beside.sh 'BACKGROUND COMMAND' COMMAND...
# Tests and downloads often leave a core idle. This gives that time to the first command, prints its
# output afterwards, and fails if either fails.
set -uo pipefail

log=$(mktemp)
trap 'rm "$log"' EXIT
nice -n 19 bash -c "$1" >"$log" 2>&1 &
background=$!
status=0
"${@:2}" || status=$?
wait "$background" || status=$?
cat "$log"
exit "$status"
