#!/bin/sh
set -eu
here=$(dirname "$0")
events=$(mktemp -d)
trap 'rm -r "$events"' EXIT
for number in $(seq 200); do
    mkdir "$events/$number"
    echo "$number" > "$events/$number/events.txt"
done
pilotage data put "$events" demo/events --meta period=demo
pilotage data put "$here/analyse.sh" "$here/validate.sh" "$here/merge.sh" "$here/merge.jdl" demo/
