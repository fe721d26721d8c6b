#!/bin/sh
read -r files sum < result.txt && test "$files" -eq "$(grep -c '<file ' wn.xml)"
