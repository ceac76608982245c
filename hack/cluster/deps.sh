# What the host must be, and what gets installed on it.

KUBERNETES_VERSION=1.34.3

cmd_check() {
  local obstacle
  if [[ $(uname -s) != Linux ]]; then obstacle="this is not Linux"
  elif ((EUID != 0)); then obstacle="you are not root"
  elif ! command -v micromamba >/dev/null; then obstacle="micromamba is not installed"
  elif ! command -v apt-get >/dev/null; then obstacle="this system has no apt-get"
  elif ! unshare --net --mount --cgroup true 2>/dev/null; then obstacle="new namespaces are not allowed here"
  elif cgroup_v2 && ! grep -qw memory /sys/fs/cgroup/cgroup.subtree_control; then
    obstacle="the root cgroup does not delegate its memory controller"
  elif cgroup_v2 && ! grep -qw cpu /sys/fs/cgroup/cgroup.controllers; then
    obstacle="the root cgroup has no cpu controller"
  else return 0
  fi
  echo "$obstacle"
  return 1
}

cmd_deps() {
  # Judged by file and not by package: Docker's own containerd serves as well as the distribution's.
  local -A package_of=(
    [containerd]=containerd [runc]=runc [/usr/lib/cni/bridge]=containernetworking-plugins [buildah]=buildah
    [iptables]=iptables [ip]=iproute2 [debootstrap]=debootstrap [openssl]=openssl [pgrep]=procps [g++]=g++
    [zstd]=zstd [curl]=curl [skopeo]=skopeo [s3fs]=s3fs [rclone]=rclone
  )
  local program missing=()
  for program in "${!package_of[@]}"; do
    command -v "$program" >/dev/null || missing+=("${package_of[$program]}")
  done
  [[ $(ldconfig -p) == *libfuse.so.2* ]] || missing+=(libfuse2) # For the tests' poor mount.
  if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-remove --no-install-recommends "${missing[@]}" >/dev/null
  fi
  [[ -x $CLUSTER_DIR/tools/bin/actionlint ]] || micromamba create -qy -p "$CLUSTER_DIR/tools" -c conda-forge \
    kubernetes-{server,node,client}="$KUBERNETES_VERSION" etcd coredns kubernetes-helm prometheus seaweedfs \
    actionlint syft
  if [[ ! -x $CLUSTER_DIR/tools/bin/docker-registry ]]; then # Installed, it would listen on every address.
    unpack_program docker-registry docker-registry "$CLUSTER_DIR/tools/bin"
  fi
}

unpack_program() { # PACKAGE PROGRAM FOLDER
  local files=$CLUSTER_DIR/$1-package
  rm -rf --one-file-system "$files"
  mkdir -p "$files"
  (cd "$files" && apt-get update -qq && apt-get download -qq -o APT::Sandbox::User=root "$1" && dpkg -x ./*.deb .)
  cp "$(find "$files" -type f -path "*/bin/$2")" "$3"
  rm -rf "$files"
}
