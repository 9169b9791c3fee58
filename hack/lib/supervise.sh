# shellcheck shell=sh
# Process 1 of each container of a test's control plane, and what `kubectl exec` calls to stop and start its server.
# The kubelet alone would start a killed server again, and later each time.
#
#   supervise.sh run NAME COMMAND... | stop NAME | start NAME | await-etcd | save | erase | restore
set -eu
PATH=$PATH:/tools
verb=$1 pid=/tools/$2.pid wake=/tools/$2.wake
shift 2

await() { # COMMAND...
  tries=0
  until "$@"; do
    [ $((tries += 1)) -lt 1200 ] || { echo "timed out waiting for: $*" >&2 && exit 1; }
    sleep 0.2
  done
}

case $verb in
  run)
    trap exit TERM
    [ -p "$wake" ] || mkfifo "$wake"
    while :; do
      "$@" &
      echo $! >"$pid.new" && mv "$pid.new" "$pid"
      wait $! || true
      rm "$pid"
      read -r _ <"$wake"
    done
    ;;
  stop) [ ! -e "$pid" ] || { kill -KILL "$(cat "$pid")" && await test ! -e "$pid"; } ;;
  start) [ -e "$pid" ] || { echo >"$wake" && await test -e "$pid"; } ;;
  await-etcd) await wget -q -O /dev/null http://127.0.0.1:2379/health ;;
  save) rm -rf /data/saved && cp -R /data/etcd /data/saved ;;
  erase) rm -r /data/etcd ;;
  restore) rm -rf /data/etcd && mv /data/saved /data/etcd ;;
  *) echo "unknown command $verb" >&2 && exit 2 ;;
esac
