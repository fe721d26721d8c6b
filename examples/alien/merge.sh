#!/bin/sh
cat split/*/"$1" | awk '{ files += $1; sum += $2 } END { print files " files, sum " sum }' > "$2"
