# shellcheck shell=bash
# A second node, in network, mount, UTS, IPC and cgroup namespaces of its own. Its processes are in the sandbox's PID
# namespace and its cgroups are below the sandbox's, so it ends with the lab.

# sandbox_add_address starts above this one.
SECOND_NODE_ADDRESS=10.200.0.2
SECOND_POD_CIDR=10.244.4.0/22

second_node_up() { # COMMAND...; it runs in the new namespaces, and must call init_second_node
  local groups
  groups=$(sandbox_cgroups)
  ip netns add node-2
  ip link add node-2 type veth peer name eth0 netns node-2
  # Routed, since a bridge would drop what kube-proxy sends back through the port that it came from.
  ip addr add "$LAB_HOST" peer "$SECOND_NODE_ADDRESS" dev node-2
  ip link set node-2 up
  ip route add "$SECOND_POD_CIDR" via "$SECOND_NODE_ADDRESS"
  (
    enter_cgroups <<<"$groups"
    exec nsenter --net=/run/netns/node-2 unshare --mount --uts --ipc --cgroup "$@"
  )
}

init_second_node() {
  hostname node-2
  ip link set lo up
  ip addr add "$SECOND_NODE_ADDRESS" peer "$LAB_HOST" dev eth0
  ip link set eth0 up
  ip route add default via "$LAB_HOST"
  node_up "$LAB/node-2" node-2 "$SECOND_NODE_ADDRESS" "$SECOND_POD_CIDR"
}
