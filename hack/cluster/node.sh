# Node number $NODE: containerd, the kubelet and kube-proxy, in namespaces of their own.

cmd__node_namespaces() {
  enter_cgroup "node$NODE" >/dev/null
  exec unshare --net --mount --uts --cgroup "$SELF" _node
}

cmd__node() {
  local oom_score
  oom_score=$(</proc/self/oom_score_adj) # Lowering it takes a privilege that sandboxes withhold.
  trap 'touch "$RUN/failed"' EXIT
  hostname "node$NODE"
  mount_sys
  mkdir lib log cni
  mount -t tmpfs run /run
  mount --bind lib /var/lib
  mount --bind log /var/log
  mount --make-rshared /
  join_network
  write_containerd_config
  write_kubelet_config "$oom_score"

  daemon containerd --config containerd.toml
  await ctr --connect-timeout 1s version
  import_image "$PAUSE_IMAGE" ctr
  daemon kubelet --config kubelet.yaml --kubeconfig "$RUN/node$NODE.conf" --node-ip "$(node_address "$NODE")"
  daemon kube-proxy --kubeconfig "$RUN/proxy.conf" --cluster-cidr "$POD_NET.0.0/16" \
    --conntrack-max-per-core 0 --oom-score-adj "$oom_score"
  wait
}

join_network() {
  local n
  # With these, a Service that has no endpoints refuses at once, as it does on a real cluster.
  sysctl -q net.ipv4.conf.{all,default}.send_redirects=0 net.ipv4.icmp_ratelimit=0
  echo $$ >pid
  await ip link set eth0 up # The control plane makes it once it has read the pid.
  ip link set lo up
  ip addr add "$(node_address "$NODE")/24" dev eth0
  ip route add default via "$API_ADDRESS" # A dead end.
  for n in $(node_numbers); do
    ((n == NODE)) || ip route add "$(node_pods "$n")" via "$(node_address "$n")"
  done
  cat >cni/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$(node_pods "$NODE")"}}]}
END
}

write_containerd_config() {
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END
}

write_kubelet_config() { # OOM_SCORE
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $RUN/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: $1
maxOpenFiles: $(ulimit -Hn)
clusterDNS: [$API_ADDRESS]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /run/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
}
