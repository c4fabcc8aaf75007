# shellcheck shell=bash
# Starts a throwaway Slurm with two nodes on loopback. Its own munge key keeps other users out.
# The caller has sourced databases.sh.

: "${scratch:?}"

start_slurm() {
    from_debian /usr/sbin/slurmctld slurmctld slurmd slurm-client munge || return
    local dir=$scratch/slurm user node
    user=$(id -un)
    mkdir -m 711 "$dir"
    (umask 077 && head -c 1024 /dev/urandom >"$dir/munge.key")
    /usr/sbin/munged --foreground --force --socket="$dir/munge.socket" --key-file="$dir/munge.key" \
        --pid-file="$dir/munge.pid" --seed-file="$dir/munge.seed" >"$dir/munge.log" 2>&1 &
    server_ids+=($!)
    wait_for "$dir/munge.log" 'Created .* work thread' || return

    cat >"$dir/slurm.conf" <<EOF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$user
SlurmdUser=$user
AuthType=auth/munge
# A requeued job waits for its credential to expire.
AuthInfo=socket=$dir/munge.socket,cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MailProg=/bin/true
StateSaveLocation=$dir/state
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdSpoolDir=$dir/spool-%n
SlurmdPidFile=$dir/slurmd-%n.pid
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$(free_port) CPUs=3
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$(free_port) CPUs=3
PartitionName=all Nodes=n1,n2 Default=YES
EOF
    SLURM_CONF=$dir/slurm.conf /usr/sbin/slurmctld -D >"$dir/slurmctld.log" 2>&1 &
    server_ids+=($!)
    wait_for "$dir/slurmctld.log" 'Running as primary controller' || return
    for node in n1 n2; do
        SLURM_CONF=$dir/slurm.conf /usr/sbin/slurmd -D -N "$node" >"$dir/$node.log" 2>&1 &
        server_ids+=($!)
        wait_for "$dir/$node.log" 'slurmd started' || return
    done
    export TEST_SLURM_CONF=$dir/slurm.conf
}
