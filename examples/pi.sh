#!/bin/sh
# Usage: pi.sh SEED POINTS
awk -v seed="$1" -v points="$2" 'BEGIN {
    srand(seed + 1)
    for (n = 0; n < points; n++) inside += rand() ^ 2 + rand() ^ 2 < 1
    print 4 * inside / points
}' > estimate.txt
