# Pid 1 of the cluster: the control plane, and the bridge that the nodes hang on.

cmd__control_plane() {
  local n
  trap 'touch "$RUN/failed"' EXIT
  hostname control
  mount -t tmpfs run /run
  mount --bind /dev/null /dev/kmsg
  mount -m -t tmpfs -o size=1m small-volume "$RUN/small-volume"
  freeze_sysctls
  start_network
  start_control_plane
  for n in $(node_numbers); do attach_node "$n"; done
  ip route add "$SERVICE_NET.0/24" via "$(node_address 1)" # The API server reaches Services through a kube-proxy.

  for n in $(node_numbers); do await kubectl wait --for condition=Ready --timeout 5s "node/node$n"; done
  await kubectl get serviceaccount/default configmap/kube-root-ca.crt
  touch ready
  wait
}

start_network() {
  ip link set lo up
  ip link add hub type bridge
  ip addr add "$API_ADDRESS/24" dev hub
  ip link set hub up
  echo "nameserver $API_ADDRESS" >resolv.conf
  # Where resolv.conf is a link into /run, the new tmpfs has hidden its target.
  [[ -e /etc/resolv.conf ]] || install -D /dev/null "$(readlink -m /etc/resolv.conf)"
  mount --bind resolv.conf /etc/resolv.conf
}

start_control_plane() {
  local etcd=http://127.0.0.1:2379
  daemon etcd --data-dir /run/etcd --listen-client-urls $etcd --advertise-client-urls $etcd
  restarting kube-apiserver --etcd-servers $etcd --bind-address "$API_ADDRESS" --advertise-address "$API_ADDRESS" \
    --tls-cert-file api.crt --tls-private-key-file api.key --client-ca-file ca.crt --token-auth-file tokens.csv \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --service-cluster-ip-range "$SERVICE_NET.0/24" --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key \
    --kubelet-client-certificate api.crt --kubelet-client-key api.key --kubelet-preferred-address-types InternalIP
  await kubectl get --raw /readyz
  daemon kube-controller-manager --kubeconfig controller-manager.conf --leader-elect=false --secure-port 0 \
    --use-service-account-credentials --service-account-private-key-file sa.key --root-ca-file ca.crt \
    --flex-volume-plugin-dir /run/flex
  daemon kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0
  # Cluster names only: there is no upstream resolver.
  printf '. {\n bind %s\n kubernetes cluster.local {\n  kubeconfig admin.conf test\n }\n}\n' "$API_ADDRESS" >Corefile
  daemon coredns
}

restarting() { # Like daemon, with the pid in a file.
  while :; do
    daemon "$@"
    echo $! >"$1.pid"
    wait $! || sleep 2
  done &
}

cmd_crash-api-server() { cmd_exec sh -c "kill -9 $(<"$RUN/kube-apiserver.pid")"; }

attach_node() { # NUMBER
  mkdir "node$1"
  (cd "node$1" && NODE=$1 exec "$SELF" _node_namespaces) &
  await test -s "node$1/pid"
  ip link add "node$1" master hub up type veth peer name eth0 netns "$(<"node$1/pid")"
  ip route add "$(node_pods "$1")" via "$(node_address "$1")"
}
