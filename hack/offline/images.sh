# shellcheck shell=bash
# Stand-ins for the official images, under their names, from the roots in $OFFLINE. The engine keeps them between runs.

NODE_STAND_IN=kindest/node:offline

is_current() { [[ $(on_kind docker image inspect --format '{{.Comment}}' "$1" 2>/dev/null) == "$2" ]]; } # IMAGE STAMP

# Standard input has its files. A CHANGE is a line of a Dockerfile.
import_image() { # IMAGE STAMP [CHANGE]...
  local change options=()
  for change in 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' "${@:3}"; do options+=(--change "$change"); done
  on_kind docker import --message "$2" "${options[@]}" - "$1" >/dev/null
}

# Prints the name of a new directory with the C library and the programs, as a distroless image has them.
stage_programs() { # PROGRAM...
  local dir program
  dir=$(mktemp -d -p "$LAB")
  chmod 755 "$dir"
  mkdir -p "$dir"/{etc,usr/bin,usr/local/bin} && mkdir -m 1777 "$dir/tmp"
  (cd "$OFFLINE/base" && cp -a --parents lib* usr/lib{,64,/*-gnu}/ld-linux* usr/lib/*-gnu/lib{c,m,dl,rt,pthread,resolv,gcc_s}.so* "$dir" 2>/dev/null) || true
  ln -s usr/bin "$dir/bin"
  for program; do cp -L "$program" "$dir/usr/local/bin/"; done
  echo "$dir"
}

# The same, with a static busybox as its shell.
stage_with_shell() { # PROGRAM...
  local dir
  dir=$(stage_programs "$@")
  cp "$OFFLINE/engine/usr/bin/busybox" "$dir/usr/bin/"
  chroot "$dir" /bin/busybox --install -s /bin
  echo "$dir"
}

pack() { tar -C "$1" -c .; }

assemble_bases() {
  local stamp
  stamp=$(cksum <hack/offline/images.sh)
  is_current debian:trixie-slim "$stamp" && return
  pack "$(stage_programs)" | import_image gcr.io/distroless/cc-debian13:nonroot "$stamp"
  pack "$(stage_with_shell)" | import_image busybox:1-musl "$stamp"
  # With no sources, apt-get finds that it has all that hack/busybox.Dockerfile asks for.
  tar -C "$OFFLINE/base" --exclude=./etc/apt/sources.list --exclude='./var/lib/apt/lists/*' -c . |
    import_image debian:trixie-slim "$stamp"
}

assemble_compiler() {
  local image stamp dir=$LAB/compiler
  image=$(sed -n 's/^FROM \(.*\) AS build$/\1/p' Dockerfile)
  stamp=$({ rustc --version && grep '^checksum' Cargo.lock; } | cksum)
  is_current "$image" "$stamp" && return
  say "assembling $image from this machine's toolchain and the locked crates"
  cp -a "$OFFLINE/compiler" "$dir"
  mkdir "$dir/.cargo"
  cp -a "$(rustc --print sysroot)"/{bin,lib} "$dir/usr/local/"
  cargo vendor --locked --respect-source-config --quiet "$dir/crates" >/dev/null
  printf '[source]\ncrates-io.replace-with = "locked"\nlocked.directory = "/crates"\n' >"$dir/.cargo/config.toml"
  pack "$dir" | import_image "$image" "$stamp"
  rm -rf "$dir"
}

stage_server() { # NAME
  local dir
  case $1 in
    pause) stage_with_shell ;;
    coredns) dir=$(stage_with_shell "$TOOLS/bin/coredns") && cp hack/offline/Corefile "$dir" && echo "$dir" ;;
    etcd)
      dir=$(stage_with_shell hack/offline/etcd)
      cp "$OFFLINE/engine/usr/bin/etcd" "$dir/usr/bin/" && echo "$dir"
      ;;
    kube-proxy) cp -a "$OFFLINE/base" "$LAB/proxy" && cp "$KUBERNETES/$1" "$LAB/proxy/usr/local/bin/" && echo "$LAB/proxy" ;;
    *) stage_programs "$KUBERNETES/$1" ;;
  esac
}

assemble_node() {
  local stamp image images name start dir=$LAB/node
  stamp=$(find hack/offline -type f ! -name engine.sh -print0 | sort -z | xargs -0 cat | cksum)$KIND_VERSION
  is_current "$NODE_STAND_IN" "$stamp" && return
  say "assembling the node image"
  images=$("$KUBERNETES/kubeadm" config images list --kubernetes-version "v$KIND_VERSION")
  for image in $images; do
    name=${image##*/} name=${name%:*}
    case $name in
      pause) start='["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]' ;;
      coredns) start='["sh", "-c", "exec coredns -conf /Corefile"]' ;;
      *) start="[\"$name\"]" ;;
    esac
    pack "$(stage_server "$name")" | import_image "$image" "$stamp" "ENTRYPOINT $start"
  done
  cp -a "$OFFLINE/node" "$dir"
  cp -R hack/offline/node/. "$dir"
  cp "$KUBERNETES"/{kubeadm,kubelet,kubectl} "$dir/usr/local/bin/"
  echo "v$KIND_VERSION" >"$dir/kind/version"
  sed -i "s|PAUSE_IMAGE|$(grep /pause: <<<"$images")|" "$dir/etc/containerd/config.toml"
  # shellcheck disable=SC2086 # a list of words
  on_kind docker save $images >"$dir/kind/images.tar"
  pack "$dir" | import_image "$NODE_STAND_IN" "$stamp" \
    'ENV container=docker' 'STOPSIGNAL SIGRTMIN+3' 'ENTRYPOINT ["/usr/local/bin/boot"]'
}
