# shellcheck shell=bash
# A kind cluster that lasts as long as the calling script. Needs common.sh and scratch.sh; prefers_kind, sandbox.sh.
# With KIND_STAND_IN set, the lab's node takes kind's place, and only the two functions create_kind and delete_kind
# are left out.

KIND_NODE_IMAGE=${KIND_NODE_IMAGE:-kindest/node:v1.34.3}

# Prints why kind cannot run here, and nothing if it can.
why_no_kind() {
  local program
  { have docker && docker info >/dev/null 2>&1; } || { echo "no Docker engine answers" && return; }
  for program in kind kubectl; do have "$program" || { echo "$program is not on PATH" && return; }; done
}

# Whether hack/demo and hack/test should use kind. Other Kubernetes versions are the lab's business.
prefers_kind() {
  local obstacle
  [[ -z ${KIND_STAND_IN:-} ]] || return 0
  [[ -n $(why_no_kubelet) && -z ${SUPER_VERSION:-}${TENANT_VERSION:-} ]] || return 1
  obstacle=$(why_no_kind)
  [[ -z $obstacle ]] || { say "not using kind, because $obstacle" && return 1; }
}

# The images get tags of this run, so that none of the user's own is replaced.
create_kind() {
  local image
  kind create cluster --name "$KIND_NAME" --kubeconfig "$SUPER" --image "$KIND_NODE_IMAGE" --config hack/kind.yaml --wait 5m
  docker build --tag "syncer:$KIND_NAME" .
  docker build --tag "busybox:$KIND_NAME" - <hack/busybox.Dockerfile
  for image in syncer:dev busybox:1; do
    kind load docker-image --name "$KIND_NAME" "${image%:*}:$KIND_NAME"
    docker exec "$KIND_NAME-control-plane" ctr -n k8s.io images tag "docker.io/library/"{"${image%:*}:$KIND_NAME","$image"}
  done
}

delete_kind() {
  kind delete cluster --name "$KIND_NAME" --kubeconfig "$SUPER" || true
  docker image rm "syncer:$KIND_NAME" "busybox:$KIND_NAME" >/dev/null 2>&1 || true
}

# Sets LAB, a directory for all files, and SUPER, the cluster's kubeconfig.
start_scratch_kind() {
  local obstacle
  if [[ -n ${KIND_STAND_IN:-} ]]; then
    start_scratch_lab --node
    hack/lab stop "$LAB" tenant
    hack/lab image "$LAB" docker.io/library/busybox:1-musl
    return
  fi
  obstacle=$(why_no_kind)
  [[ -z $obstacle ]] || die "kind cannot run, because $obstacle"
  make_scratch remove_scratch_kind
  unset LAB # exported, it would tell hack/tenant that this is a lab
  LAB=$SCRATCH/kind SUPER=$SCRATCH/kind/super.kubeconfig KIND_NAME=syncer-$$
  mkdir "$LAB"
  say "starting the kind cluster $KIND_NAME, and building its images"
  create_kind
}

remove_scratch_kind() {
  trap '' INT TERM HUP PIPE
  delete_kind
  rm -rf "$SCRATCH"
}

# Runs a command with that cluster as kubectl's and the harness's.
on_kind() { # COMMAND...
  set -- env KUBECONFIG="$SUPER" KUBECACHEDIR="$LAB/cache" XDG_STATE_HOME="$LAB" \
    E2E_KUBECONFIG="$SUPER" E2E_DIRECTORY="$LAB" "$@"
  if [[ -n ${KIND_STAND_IN:-} ]]; then in_lab "$@"; else "$@"; fi
}

# Sets TENANT, its kubeconfig. Its syncers' output goes to $LAB/NAME-syncer.log until the cluster ends.
deploy_tenant() { # NAME
  TENANT=$LAB/$1.kubeconfig
  on_kind hack/tenant create "$1" --forward --storage-class=none --output="$TENANT"
  on_kind kubectl --namespace "syncer-$1" logs --follow --tail=-1 --selector app.kubernetes.io/name=syncer \
    >"$LAB/$1-syncer.log" 2>&1 </dev/null &
}
