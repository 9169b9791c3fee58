# shellcheck shell=bash
# A lab that lasts as long as the calling script, however that ends. Run from the repository's root.

make_scratch() { # REMOVER
  SCRATCH=$(mktemp -d "${TMPDIR:-/tmp}/syncer.XXXXXX")
  # shellcheck disable=SC2064 # the name is known now
  trap "$1" EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
}

# Sets LAB, and the other variables of its file "settings".
start_scratch_lab() { # [MODE]
  make_scratch remove_scratch_lab
  say "starting a super cluster and a tenant"
  hack/lab up "$SCRATCH/lab" "$@"
  # shellcheck source=/dev/null
  . "$SCRATCH/lab/settings"
}

remove_scratch_lab() {
  trap '' INT TERM HUP PIPE # a second Ctrl-C must not leave half a lab
  say "removing the lab" || true
  [[ ! -d $SCRATCH/lab ]] || hack/lab down "$SCRATCH/lab"
  rm -rf "$SCRATCH"
}

in_lab() { hack/lab run "$LAB" "$@"; }

keep_logs() {
  rm -rf target/e2e/logs
  mkdir -p target/e2e/logs
  (cd "$LAB" && find . -maxdepth 2 -name '*.log' -print0 | tar -c --null -T - -f -) | tar -x -f - -C target/e2e/logs || true
  [[ ! -d $LAB/kind-nodes ]] || cp -R "$LAB/kind-nodes" target/e2e/logs
  say "the logs of the syncers and servers are in target/e2e/logs"
}
