# shellcheck shell=bash
# Debian root file systems in $OFFLINE, each grown from the one before. This is the only step that fetches.

in_root() { # NAME COMMAND...
  DEBIAN_FRONTEND=noninteractive unshare --mount --pid --fork --mount-proc="$OFFLINE/$1/proc" chroot "$OFFLINE/$1" "${@:2}"
}

bootstrap_base() {
  local root=$OFFLINE/base.part
  [[ ! -d $OFFLINE/base ]] || return 0
  have debootstrap || { apt-get update -qq && apt-get install -y -qq debootstrap >/dev/null; }
  say "bootstrapping Debian"
  rm -rf "$root"
  # Its mounts end with it.
  unshare --mount debootstrap --variant=minbase --include=busybox,curl,iptables,conntrack trixie "$root" \
    ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$OFFLINE/base.log"
  apt-config dump Acquire >"$root/etc/apt/apt.conf.d/90machine"
  printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
  chmod +x "$root/usr/sbin/policy-rc.d"
  echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
  in_root base.part apt-get update -qq
  in_root base.part apt-get clean
  mv "$root" "$OFFLINE/base"
}

grow_root() { # NAME PARENT PACKAGE...
  [[ ! -d $OFFLINE/$1 ]] || return 0
  say "installing ${*:3}"
  rm -rf "$OFFLINE/$1.part"
  cp -a "$OFFLINE/$2" "$OFFLINE/$1.part"
  in_root "$1.part" apt-get install -y -qq --no-install-recommends "${@:3}" >"$OFFLINE/$1.log" 2>&1 ||
    die "$(tail -n 5 "$OFFLINE/$1.log")"
  in_root "$1.part" apt-get clean
  mv "$OFFLINE/$1.part" "$OFFLINE/$1"
}

grow_roots() {
  bootstrap_base
  grow_root compiler base gcc libc6-dev
  grow_root node base systemd systemd-sysv containerd runc containernetworking-plugins iproute2 procps
  grow_root engine node docker.io docker-cli docker-buildx kind etcd-server busybox-static
}
