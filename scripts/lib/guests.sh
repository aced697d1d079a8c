# Builds the machines of tests/guests into .tools/guests, once. Sourced after setup.sh and pythons.sh.

guests=(debian-12 debian-13 debian-13-arm64)

need_guests() {
  local name dir wanted
  need_programs qemu-system-x86_64:qemu-system-x86 qemu-system-aarch64:qemu-system-arm mmdebstrap:mmdebstrap \
    /usr/sbin/mkfs.ext4:e2fsprogs /usr/sbin/depmod:kmod cpio:cpio xz:xz-utils
  for version in "${python_versions[@]}"; do need_python "$version"; done
  wanted=$(cat scripts/build-guest constraints.txt | cksum)
  for name in "${guests[@]}"; do
    dir=$root/.tools/guests/$name
    [ "$(cat "$dir.built" 2>/dev/null)" != "$wanted" ] || continue
    say "building the guest $name, which takes some minutes"
    mkdir -p "$(dirname "$dir")"
    unshare --mount scripts/build-guest "$name" "$dir" >&2  # an interrupted build then leaves nothing mounted
    echo "$wanted" >"$dir.built"
  done
}
