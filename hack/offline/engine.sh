#!/usr/bin/env bash
# Process 1 of the sandbox: a Docker engine in the root file system ROOT, which sees each PATH at its usual place.
#
#   engine.sh LAB ROOT [PATH]...
set -euo pipefail
lab=$1 root=$2
# They would name the user's own engine.
unset "${!DOCKER_@}"

enter_root() { # PATH...
  local controller path
  mount --bind "$root" "$root"
  mount -t proc proc "$root/proc"
  mount -t sysfs sysfs "$root/sys"
  mount --rbind /dev "$root/dev"
  for path in run tmp sys/fs/cgroup; do mount -t tmpfs tmpfs "$root/$path"; done
  cut -d: -f2 /proc/self/cgroup | grep . | while read -r controller; do
    mkdir "$root/sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "$controller" cgroup "$root/sys/fs/cgroup/${controller#name=}"
  done
  # Docker would raise limits of the kernel that this machine shares.
  mount --bind -o ro "$root/proc/sys/kernel" "$root/proc/sys/kernel"
  for path; do mkdir -p "$root$path" && mount --bind "$path" "$root$path"; done
  mkdir -p "$root/old" "$root/lib/modules"
  # runc cannot work below a chroot.
  pivot_root "$root" "$root/old"
  cd /
  umount -l /old
  mount --make-rshared /
}

if [[ -z ${ENGINE_HAS_MOUNTS:-} ]]; then
  hostname engine
  ip link set lo up
  ENGINE_HAS_MOUNTS=yes unshare --mount "$0" "$@" &
  wait $!
  exit
fi
enter_root "$lab" "${@:3}"
echo $$ >"$lab/engine"
(until docker info >/dev/null 2>&1; do sleep 0.3; done && touch "$lab/ready") &
exec dockerd --ip6tables=false
