# One process owns the cluster's pid namespace, so killing that one pid ends everything.

cmd_status() { [[ -s $RUN/pid ]] && grep -qsaF "$RUN" "/proc/$(<"$RUN/pid")/cmdline"; }

cmd_up() {
  local obstacle
  obstacle=$(cmd_check) || die "$obstacle"
  if cmd_status; then die "already up; 'hack/cluster/cluster down' removes it"; fi
  cmd_down
  delegate_cpu
  make_pause_image
  mkdir -m 700 "$RUN"
  mkdir -m 777 "$RUN/volumes"
  mkdir "$RUN/log"
  cd "$RUN"
  (umask 077 && make_credentials) 2>log/openssl.log
  # GOGC trades memory for the CPU time that Kubernetes' own programs would take from the pods.
  # Without the limit, an API server that holds 22,000 pods lets its heap grow to 18 GB.
  env -i PATH="$PATH" GOGC=400 GOMEMLIMIT=6GiB \
    CLUSTER_DIR="$CLUSTER_DIR" CLUSTER_SUFFIX="$CLUSTER_SUFFIX" CLUSTER_NODES="$CLUSTER_NODES" \
    setsid -f "$SELF" _namespaces </dev/null &>log/init.log
  await test -e ready
  echo "cluster: up in ${SECONDS}s; 'kill -9 $(<pid)' stops everything"
}

cmd__namespaces() {
  enter_cgroup "compilecache-test-$$" >cgroups
  raise_cpu_weight
  echo $$ >pid
  exec unshare --net --mount --uts --ipc --cgroup "$SELF" _pid_namespace
}

cmd__pid_namespace() { # A step of its own, because under cgroup v2 this process must move before it forks.
  mount_sys
  # The last argument only marks the command line, for cmd_status.
  exec unshare --pid --mount-proc --fork --kill-child "$SELF" _control_plane "$RUN"
}

cmd_exec() {
  cmd_status || die "not up"
  GOGC=400 nsenter -t "$(pgrep -P "$(<"$RUN/pid")")" --net --mount --pid --uts --ipc --wd="$PWD" "$@"
}

cmd_down() {
  if cmd_status; then kill -9 "$(<"$RUN/pid")"; fi
  rm -f "$RUN/failed"
  remove_cgroups
  rm -rf --one-file-system "$RUN"
}
