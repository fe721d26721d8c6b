#!/bin/sh
echo "$1 at $2 GeV" > "$1.fit"
