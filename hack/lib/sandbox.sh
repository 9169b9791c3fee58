# shellcheck shell=bash
# Private network, mount, PID and cgroup namespaces with no link to the outside. Linux, as root.

# Prints why no kubelet can run here, and nothing if one can.
why_no_kubelet() {
  if [[ $(uname) != Linux ]]; then
    echo "this is not Linux"
  elif ((EUID != 0)); then
    echo "you are not root"
  elif [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; then
    echo "this machine uses cgroup v2"
  elif ! unshare --net --uts --ipc --cgroup --pid --mount-proc --fork true 2>/dev/null; then
    echo "this process may not create namespaces"
  fi
}

# The lab's own cgroup in each v1 hierarchy, below the caller's.
sandbox_cgroups() {
  local controller path
  while IFS=: read -r _ controller path; do
    [[ -z $controller || ! -d /sys/fs/cgroup/${controller#name=} ]] || echo "/sys/fs/cgroup/${controller#name=}${path%/}/lab-$$"
  done </proc/self/cgroup
}

# Makes the cgroups named on standard input, and moves the calling subshell into them.
enter_cgroups() {
  local group file
  while read -r group; do
    mkdir "$group"
    for file in cpuset.cpus cpuset.mems; do [[ ! -e $group/$file ]] || cat "$group/../$file" >"$group/$file"; done
    echo "$BASHPID" >"$group/cgroup.procs"
  done
}

sandbox_up() { # COMMAND...; it becomes process 1, and must create $LAB/ready
  sandbox_cgroups >"$LAB/cgroups"
  (
    enter_cgroups <"$LAB/cgroups"
    exec setsid unshare --net --uts --ipc --cgroup --pid --mount-proc --kill-child "$@"
  ) >"$LAB/sandbox.log" 2>&1 </dev/null &
  echo $! >"$LAB/sandbox.pid"
  until [[ -e $LAB/ready ]]; do
    kill -0 $! 2>/dev/null || { cat "$LAB/sandbox.log" >&2; return 1; }
    sleep 0.1
  done
}

sandbox_network() {
  hostname lab
  ip link set lo up
  ip link add lab0 type bridge
  ip addr add "$LAB_HOST/24" dev lab0
  ip link set lab0 up
  ip route add default dev lab0
}

# Gives the host one more address, for a server that needs a well-known port to itself.
sandbox_add_address() {
  local last
  for ((last = 2; last < 65000; last++)); do
    if mkdir "$LAB/addresses/$last" 2>/dev/null; then
      ip addr add "10.200.$((last / 250)).$((last % 250 + 1))/32" dev lab0
      echo "10.200.$((last / 250)).$((last % 250 + 1))"
      return
    fi
  done
  die "no address is left"
}

sandbox_exec() { # COMMAND...
  component_runs "$LAB/sandbox" || die "the lab in $LAB is not up"
  exec nsenter --target "$(pgrep -P "$(cat "$LAB/sandbox.pid")")" --net --mount --pid --uts --wd="$PWD" "$@"
}

sandbox_down() {
  local group
  stop_component "$LAB/sandbox"
  [[ -f $LAB/cgroups ]] || return 0
  while read -r group; do
    [[ ! -d $group ]] || wait_for 60 find "$group" -depth -type d -exec rmdir {} +
  done <"$LAB/cgroups"
}
