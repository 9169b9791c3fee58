# shellcheck shell=bash
# Messages, waiting and background processes. Like all that can run on macOS, this stays within bash 3.2.

say() { echo "==> $*" >&2; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

wait_for() { # SECONDS COMMAND...
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "${0##*/}: timed out waiting for: $*" >&2; return 1; }
    sleep 0.3
  done
}

# A component is three files: PATH.sh starts it, PATH.log has its output, PATH.pid exists while it should run.
define_component() { # PATH COMMAND...
  local path=$1
  shift
  {
    echo 'set -m # its own process group, so that Ctrl-C in a terminal does not reach it'
    printf '%q ' "$@"
    printf '>>%q 2>&1 </dev/null &\necho $! >%q\n' "$path.log" "$path.pid"
  } >"$path.sh"
}

start_component() { # PATH [COMMAND...]
  (($# == 1)) || define_component "$@"
  bash "$1.sh"
}

# Looks at the command line too: the process id in an old file may belong to something else by now.
component_runs() { # PATH
  [[ -f $1.pid ]] && [[ $(ps -ww -o args= -p "$(cat "$1.pid")" 2>/dev/null) == *"$LAB"* ]]
}

component_ended() { ! component_runs "$1"; }

# A process loses its command line first, and its ports only with its last thread ("l"). Nobody may reap it.
process_ended() { # PID
  case $(ps -o stat= -p "$1" || true) in *Z*l*) false ;; "" | *Z*) true ;; *) false ;; esac
}

stop_component() { # PATH
  if component_runs "$1"; then
    kill -KILL "$(cat "$1.pid")" 2>/dev/null || true
    wait_for 30 process_ended "$(cat "$1.pid")"
  fi
  rm -f "$1.pid"
}

# Waits until COMMAND succeeds, and shows the component's log if it dies or takes too long.
await_component() { # PATH COMMAND...
  local path=$1 start=$SECONDS
  shift
  until "$@" >/dev/null 2>&1; do
    # A slow start means a busy machine, which asking often would make worse.
    if ((SECONDS - start < 5)); then sleep 0.4; else sleep 2; fi
    if component_ended "$path" || ((SECONDS - start > 300)); then
      tail -n 20 "$path.log" >&2
      die "$path did not come up"
    fi
  done
}
