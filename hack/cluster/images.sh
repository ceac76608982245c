# Images are built outside the cluster's network, where pip can reach its index, and handed over in OCI layouts.

PAUSE_IMAGE=busybox:1

layout_of() { echo "$CLUSTER_DIR/${1//[:\/]/-}.oci"; }

digest_of() { grep -om1 'sha256:[0-9a-f]*' "$(layout_of "$1")/index.json"; }

privately() { # The private mounts keep buildah's and skopeo's caches off the host.
  unshare --mount sh -ec 'for dir in /run /var/lib /var/cache; do mount -nt tmpfs none $dir; done; exec "$@"' - "$@"
}

private_buildah() {
  privately buildah --root "$CLUSTER_DIR/images" --runroot "$CLUSTER_DIR/images-run" --storage-driver overlay "$@"
}

cmd_buildah() {
  local trusted=/etc/ssl/certs/ca-certificates.crt
  [[ $1 != build ]] || set -- build --isolation chroot --cni-config-dir /run/cni -v "$trusted:$trusted:ro" "${@:2}"
  private_buildah "$@"
}

cmd_build() ( # One at a time, since each ends by removing what no name refers to.
  local image=localhost/$1 layout
  layout=$(layout_of "$1")
  mkdir -p "$CLUSTER_DIR"
  exec 8>"$CLUSTER_DIR/images.lock"
  flock 8
  cmd_buildah build --pull-never -t "$image" "${@:2}"
  rm -rf "$layout.part"
  # 'buildah push' would spend seconds compressing each layer.
  privately skopeo copy --quiet --dest-oci-accept-uncompressed-layers \
    "containers-storage:[overlay@$CLUSTER_DIR/images+$CLUSTER_DIR/images-run]$image" "oci:$layout.part:$image"
  rm -rf "$layout"
  mv "$layout.part" "$layout"
  private_buildah rm --all >/dev/null # What a killed build has left.
  private_buildah rmi --prune >/dev/null
)

cmd_load() {
  local n
  for n in "$RUN"/${2:-node*}/pid; do
    import_image "$1" cmd_exec nsenter -t "$(<"$n")" --mount ctr >/dev/null
  done
}

import_image() { # NAME:TAG CTR...: leaves out the layers that the node has, which it would spend seconds hashing.
  local present
  present=$("${@:2}" -n k8s.io content ls --quiet | tr : /)
  tar -C "$(layout_of "$1")" --create --exclude-from <(echo "$present") . | "${@:2}" -n k8s.io images import -
  # A pod that names it by this digest needs no operator to confirm its image.
  "${@:2}" -n k8s.io images tag --force "localhost/$1" "localhost/${1%:*}@$(digest_of "$1")"
}

build_from_folder() { # NAME:TAG FOLDER CMD [ARGS...]
  printf 'FROM scratch\nCOPY . /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin\nCMD %s\n' "$3" >"$2.containerfile"
  cmd_build "$1" -q -f "$2.containerfile" "${@:4}" "$2" >/dev/null
  rm -rf --one-file-system "$2" "$2.containerfile"
}

cmd_base() { # The host's own release, so that the host's /usr also works when tests mount it into this image.
  local root=$CLUSTER_DIR/rootfs release mirror components=main image=python:stand-in${1:+-$1}
  make_pause_image # Here too, or two clusters that boot at once would both build it.
  [[ ! -d $(layout_of "$image") ]] || return 0
  release=$(source /etc/os-release && echo "$VERSION_CODENAME")
  if grep -qx ID=ubuntu /etc/os-release; then components=main,universe; fi
  apt-get update -qq
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Created-By: Packages' "Codename: $release" | sed -n 1p)
  [[ -n $mirror ]] || die "apt knows no mirror for $release"
  rm -rf --one-file-system "$root"
  mkdir -p "$root"
  unshare --mount debootstrap --variant=minbase --components="$components" ${1:+"--arch=$1"} \
    --include=python3-pip,python3-venv,python-is-python3 "$release" "$root" "$mirror" >"$CLUSTER_DIR/debootstrap.log"
  rm -rf "$root"/{usr/lib/python3*/EXTERNALLY-MANAGED,var/cache/apt/archives/*.deb,var/lib/apt/lists/*}
  rm -rf "$root"/{usr/share/{doc,locale}/*,dev/*}
  build_from_folder "$image" "$root" '["python3"]' ${1:+"--arch=$1"}
}

make_pause_image() { # Unpacked and not installed: the package would displace the host's own busybox.
  local root=$CLUSTER_DIR/busybox
  [[ ! -d $(layout_of $PAUSE_IMAGE) ]] || return 0
  rm -rf --one-file-system "$root"
  mkdir -p "$root"/{bin,tmp}
  chmod 1777 "$root/tmp"
  unpack_program busybox-static busybox "$root/bin"
  chroot "$root" /bin/busybox --install -s /bin
  build_from_folder $PAUSE_IMAGE "$root" '["sh", "-c", "trap exit TERM INT; sleep inf & wait"]'
}
