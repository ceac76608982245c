# What keeps the cluster off the host: its own cgroups, and read-only views of /sys and of host-wide sysctls.

cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

delegate_cpu() { # No pod starts without this controller, and systemd enables it only once a unit asks for it.
  if cgroup_v2; then echo +cpu >/sys/fs/cgroup/cgroup.subtree_control; fi
}

enter_cgroup() { # NAME: move this shell into a new cgroup in every hierarchy, and print the new folders.
  local kind path dir
  if cgroup_v2; then
    # Beside our own cgroup and not below it: under v2, one that holds processes cannot delegate controllers.
    mkdir "/sys/fs/cgroup/$1"
    echo "/sys/fs/cgroup/$1"
    echo $$ >"/sys/fs/cgroup/$1/cgroup.procs"
    return
  fi
  while IFS=: read -r _ kind path; do
    kind=${kind#name=}
    dir=/sys/fs/cgroup/${kind:-unified}${path%/}/$1
    [[ -d ${dir%/*} ]] || continue
    mkdir "$dir"
    echo "$dir"
    if [[ $kind == cpuset ]]; then
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
    echo $$ >"$dir/cgroup.procs"
  done <<<"$(</proc/self/cgroup)"
}

raise_cpu_weight() { # By default, the whole cluster gets no more of a busy machine than any one process beside it.
  local dir
  while read -r dir; do
    if [[ -e $dir/cpu.weight ]]; then echo 300 >"$dir/cpu.weight"; fi
    if [[ -e $dir/cpu.shares ]]; then echo 3072 >"$dir/cpu.shares"; fi
  done <"$RUN/cgroups"
}

mount_sys() { # A read-only /sys for this network namespace, with cgroups rooted at this cgroup namespace.
  local version=1
  if cgroup_v2; then version=2; fi
  umount -l /sys
  mount -t sysfs -o ro sysfs /sys
  "mount_cgroup_v$version"
}

mount_cgroup_v1() {
  local kind
  mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
  for kind in $(awk -F: '$2 { sub("name=", "", $2); print $2 }' /proc/self/cgroup); do
    mount -m -t cgroup -o "${kind/#systemd/none,name=systemd}" cgroup "/sys/fs/cgroup/$kind"
  done
  mount -m -t cgroup2 cgroup2 /sys/fs/cgroup/unified
}

mount_cgroup_v2() { # Steps down into a leaf, so that the emptied root can delegate every controller.
  local controller
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  enter_cgroup daemons >/dev/null
  for controller in $(</sys/fs/cgroup/cgroup.controllers); do
    echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
  done
}

freeze_sysctls() { # The kubelet insists on certain host-wide values; it finds them in plain files.
  local setting file
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  for setting in vm/{overcommit_memory=1,panic_on_oom=0} \
    kernel/{panic=10,panic_on_oops=1,keys/root_maxkeys=1000000,keys/root_maxbytes=25000000}; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

remove_cgroups() {
  local dir
  [[ -f $RUN/cgroups ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || await find "$dir" -depth -type d -delete
  done <"$RUN/cgroups"
}
