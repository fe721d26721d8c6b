#!/bin/sh
echo "job $ALIEN_PROC_ID at $ALIEN_SITE"
sed -n 's|.*turl="file://\([^"]*\)".*|\1|p' wn.xml | xargs cat |
    awk '{ sum += $1 } END { print NR, sum }' > result.txt
