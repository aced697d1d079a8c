# Prepares what scripts/with-cluster needs, in .tools. Sourced after setup.sh, gits.sh and node.sh.

# The argument names the agent CLIs for the image.
need_cluster() {
  local dir=$root/.tools/cluster-node wanted
  need_programs /usr/lib/cni/bridge:containernetworking-plugins mmdebstrap:mmdebstrap
  need_conda_packages cluster kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
  wanted="$1 $(cat kubernetes/Containerfile constraints.txt | cksum)"
  [ "$(cat "$dir/.built" 2>/dev/null)" != "$wanted" ] || return 0
  say "building the image of kubernetes/Containerfile, which takes some minutes"
  rm -rf --one-file-system "$dir"
  mkdir -p "$dir"
  # Only unpacked: installing it would start a daemon.
  (cd "$dir" && apt-get download -qq containerd && dpkg -x containerd_*.deb containerd && rm containerd_*.deb)
  unshare --mount bash -ec "$(declare -f build_image); build_image \"\$@\"" - "$dir" "$1" >&2
  chmod -R a+rX "$dir"
  echo "$wanted" >"$dir/.built"
}

# It needs no container registry: the base is Debian with the tests' Node, and trusts what this machine trusts.
build_image() {
  local dir=$1 base=$1/work/base trusted=/etc/ssl/certs/ca-certificates.crt
  local podman=(podman --root "$dir/work/store" --runroot "$dir/work/run" --runtime runc --cgroup-manager cgroupfs)
  mkdir "$dir/work"
  mount -t tmpfs tmpfs "$dir/work"
  mmdebstrap --quiet --mode=root --variant=apt --dpkgopt=path-exclude=/usr/share/{doc,man,locale}/'*' trixie "$base"
  cp -a .tools/node/{bin,lib} "$base/usr/local"
  cp "$trusted" "$base/etc/trusted.crt"
  tar -C "$base" -c . | "${podman[@]}" import --quiet --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' \
    --change 'ENV PIP_CERT=/etc/trusted.crt' --change 'ENV NODE_EXTRA_CA_CERTS=/etc/trusted.crt' - localhost/base
  "${podman[@]}" build --isolation chroot --network host --layers=false -f kubernetes/Containerfile -t localhost/agentdeck \
    --build-arg BASE=localhost/base --build-arg AGENTS="$2" .
  tar -C "$("${podman[@]}" image mount localhost/agentdeck)" -cf "$dir/image.tar" .
}
