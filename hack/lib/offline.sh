# shellcheck shell=bash
# A Docker engine and kind's images from packages alone, in a sandbox. Needs sandbox.sh and tools.sh.

OFFLINE=$TOOLS/kind
KUBERNETES=$TOOLS/conda/kubernetes-server-$KIND_VERSION/bin
# shellcheck source=hack/offline/roots.sh
. "$HACK/offline/roots.sh"
# shellcheck source=hack/offline/images.sh
. "$HACK/offline/images.sh"

# The programs "docker" and "kind" run in the engine's root file system.
link_engine_programs() {
  local program
  mkdir "$LAB/bin"
  for program in docker kind; do
    printf '#!/bin/sh\nexec nsenter --target %s --mount env -i -C %q PATH=/usr/sbin:/usr/bin HOME=/root TMPDIR=%q %s "$@"\n' \
      "$(cat "$LAB/engine")" "$PWD" "$LAB" "$program" >"$LAB/bin/$program"
    chmod +x "$LAB/bin/$program"
  done
}

start_offline_engine() {
  local obstacle
  obstacle=$(why_no_kubelet)
  [[ -z $obstacle ]] || die "--offline cannot work, because $obstacle"
  mkdir -p "$OFFLINE"
  exec 9>"$OFFLINE/lock"
  flock --nonblock 9 || die "another run is using $OFFLINE"
  hack/lab install "$KIND_VERSION" helm coredns
  [[ -x $KUBERNETES/kubeadm ]] || link_from_conda "$OFFLINE" "kubernetes-server=$KIND_VERSION" kubeadm
  grow_roots
  sandbox_up "$HACK/offline/engine.sh" "$LAB" "$OFFLINE/engine" "$PWD" || die "the Docker engine did not start"
  link_engine_programs
  # What a killed run has left.
  on_kind sh -c 'docker ps --all --quiet | xargs -r docker rm --force --volumes && docker network prune --force' >/dev/null
  # kind's own would have IPv6 too.
  on_kind docker network create kind >/dev/null
  assemble_bases
  assemble_compiler
  assemble_node
}

in_engine() { # COMMAND...
  (PATH=$LAB/bin:$TOOLS/$KIND_VERSION/bin:$TOOLS/bin:$PATH sandbox_exec env --unset={{http,https,all}_proxy,{HTTP,HTTPS,ALL}_PROXY} "$@")
}

stop_offline_engine() {
  # A clean end keeps the build cache whole.
  if component_runs "$LAB/sandbox" && [[ -f $LAB/engine ]]; then
    in_engine kill "$(cat "$LAB/engine")" && wait_for 30 component_ended "$LAB/sandbox"
  fi
  sandbox_down
}
