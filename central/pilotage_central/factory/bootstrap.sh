# Sets $bundle to an unpacked copy of central's pilot bundle for this machine, and $hash to its hash.
# Needs $cache, $shared (an archive to try first, or nothing), $urls, and the functions `authority`
# and `curl_config`. Secrets reach curl on stdin, so they are in no command line.

fail() { echo "pilotage bootstrap: $*" >&2; exit 1; }
has_hash() { [ "$(sha256sum <"$1")" = "$hash  -" ]; }

# fetch PATH FILE: asks each central in turn, for about ten minutes.
fetch() {
    for pause in 1 2 4 8 15 30 60 120 180 180 0; do
        for url in $urls; do
            code=$(curl_config | curl --disable --config - --silent --show-error \
                --cacert "$temp/ca.pem" --connect-timeout 20 --speed-limit 1000 --speed-time 60 \
                --write-out '%{http_code}' --output "$2" "$url/bundles/$(uname -m)$1") || code=0
            case $code in
            200) return ;;
            4??) fail "central answered $code $(cat "$2")" ;;
            esac
        done
        sleep "$pause"
    done
    fail "cannot reach central at $urls"
}

command -v curl >/dev/null || fail "this node has no curl"
cache=$cache/pilotage-bundles-$(id -u)
(umask 077; mkdir -p "$cache") || fail "cannot make the cache: set the queue's \`cache\`"
[ -n "$(find "$cache" -prune -type d -user "$(id -u)" ! -perm -002)" ] ||
    fail "$cache is not this user's own folder"
temp=$(mktemp -d "$cache/part.XXXXXX") || fail "cannot write in $cache"
trap 'rm -rf "$temp"' EXIT
authority >"$temp/ca.pem"
fetch /sha256 "$temp/hash"
hash=$(cat "$temp/hash")
bundle=$cache/$hash/bundle

if [ ! -x "$bundle/pilot" ]; then
    archive=$temp/archive
    if ! { [ -f "$shared" ] && cp "$shared" "$archive" && has_hash "$archive"; }; then
        [ -z "$shared" ] || echo "pilotage bootstrap: $shared is not central's bundle" >&2
        fetch "" "$archive"
        has_hash "$archive" || fail "the bundle that came does not have the hash $hash"
    fi
    [ ! -d "$bundle" ] || [ -x "$bundle/pilot" ] || rm -rf "$bundle"
    mkdir -p "$temp/bundle" "$cache/$hash"
    tar -xzmf "$archive" -C "$temp/bundle" || fail "cannot unpack the bundle in $cache"
    # Atomic. If it fails, another pilot on this node was faster.
    mv "$temp/bundle" "$cache/$hash/" 2>/dev/null
else
    # Cleaners of /tmp delete old files one by one, so all are kept equally young.
    find "$bundle" -type f -mtime +0 -exec touch {} +
fi
touch "$cache/$hash"
find "$cache"/* -prune -mtime +60 -exec rm -rf {} +
rm -rf "$temp"
trap - EXIT
export PILOTAGE_BUNDLE="$hash" PILOTAGE_BUNDLE_CACHE="$cache"
