#!/bin/sh
# `pilotage COMMAND`, by this bundle's own Python. It works wherever the folder is put.
here=$(dirname "$(readlink -f "$0")")
if [ -z "${SSL_CERT_FILE:-}" ]; then
    for file in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
        [ ! -r "$file" ] || export SSL_CERT_FILE="$file"
    done
fi
exec "$here/bin/python" -I -B -X utf8 -m pilotage_cli COMMAND "$@"
