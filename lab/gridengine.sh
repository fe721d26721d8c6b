#!/bin/bash
# A one-node Grid Engine cell with the parallel environment `smp`. Its daemons
# listen on every interface and trust every caller, so it starts only as root
# of a network and host-name namespace that has nothing but loopback:
#
#   unshare --net --uts sh -c '. "$(./gridengine.sh start DIR)"; $PEER_RUN qsub -b y true'
. "$(dirname "$0")/common.sh"

# Unpacked, since installing Debian's packages would start daemons and a mail server.
do_install() {
    local root=$PREFIX/gridengine file
    apt_install libhwloc15 libdb5.3 libjemalloc2 libmunge2 iproute2
    ensure_user
    # Debian builds this path into the programs.
    [ -d /usr/lib/gridengine ] || ln -sfn "$root/usr/lib/gridengine" /usr/lib/gridengine
    [ ! -e "$root/.complete" ] || return 0
    rm -rf "$root"
    mkdir -p "$root/debs"
    (cd "$root/debs" && apt-get -qq download gridengine-{common,master,exec,client})
    for file in "$root"/debs/*.deb; do dpkg-deb -x "$file" "$root"; done
    rm -r "$root/debs"
    touch "$root/.complete"
}

queue_is_up() { qstat -f | grep -Eq '^main@.* lx-[a-z0-9]+ *$'; }

# configure FLAG TEMPLATE_FLAG NAME=VALUE...: loads what qconf shows, with those values.
configure() {
    local flag=$1 template=$2 pair; shift 2
    qconf "$template" >object
    for pair; do sed -i "s|^${pair%%=*} .*|${pair%%=*} ${pair#*=}|" object; done
    qconf "$flag" object >/dev/null
}

do_start() {
    local programs=$PREFIX/gridengine/usr/lib/gridengine share=$PREFIX/gridengine/usr/share/gridengine
    [ -e "$PREFIX/gridengine/.complete" ] || die "run install first"
    [ "$(ip -o link show up | grep -vc ' lo:')" = 0 ] || die "run it under unshare --net --uts"
    [ "$(readlink /proc/self/ns/uts)" != "$(readlink /proc/1/ns/uts)" ] || die "it needs unshare --uts"
    ip link set lo up
    hostname localhost
    mkdir -p default/common qmaster/job_scripts spooldb execd bin lib
    for arch in lx-amd64 lx-arm64; do ln -s "$programs" "bin/$arch"; ln -s "$programs" "lib/$arch"; done
    ln -s "$share/util" util
    cat >env <<END
export SGE_ROOT='$DIR' SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445
export PATH='$programs':"\$PATH" LD_LIBRARY_PATH='$programs'
export PEER_RUN='$AS_USER env HOME=$DIR'
END
    . ./env
    echo localhost >default/common/act_qmaster
    sed -e "s|^admin_user .*|admin_user none|; s|^binary_path .*|binary_path $DIR/bin|" \
        -e "s|/var/spool/gridengine|$DIR|" "$share/default-bootstrap" >default/common/bootstrap
    sed -e "s|/var/spool/gridengine|$DIR|; s|^mailer .*|mailer /bin/true|" \
        -e "s|^load_report_time .*|load_report_time 00:00:02|; s|^\(min_.id\) .*|\1 1|" \
        "$share/default-configuration" >configuration
    {
        spoolinit berkeleydb libspoolb "$DIR/spooldb" init
        spooldefaults.bin configuration configuration
        spooldefaults.bin complexes "$share/util/resources/centry"
        spooldefaults.bin usersets "$share/util/resources/usersets"
        spooldefaults.bin managers root
    } >init.out
    launch qmaster env SGE_ND=1 sge_qmaster
    await qconf -sh
    qconf -as localhost >/dev/null
    configure -Msconf -ssconf schedule_interval=0:0:1
    printf '%s\n' 'pe_name smp' 'slots 999' 'user_lists NONE' 'xuser_lists NONE' \
        'start_proc_args NONE' 'stop_proc_args NONE' 'allocation_rule $pe_slots' \
        'control_slaves FALSE' 'job_is_first_task TRUE' 'urgency_slots min' \
        'accounting_summary FALSE' 'qsort_args NONE' >object
    qconf -Ap object >/dev/null
    configure -Aq -sq qname=main hostlist=localhost pe_list=smp "slots=$CORES" load_thresholds=NONE
    launch execd env SGE_ND=1 sge_execd
    await queue_is_up
}

do_stop() {
    halt execd
    halt qmaster KILL  # it takes ten seconds to stop in good order
}

main "$@"
