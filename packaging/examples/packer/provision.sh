#!/bin/sh
# provision.sh PACKAGE...: installs nodekeeper on an image builder and makes the disk fit to image.
# Run it as root, as the last step. Nothing in it is particular to Packer.
set -eu

: "${1:?name the package}"

# The builder's own first boot may still be installing packages.
cloud-init status --wait >/dev/null || true

for package; do
    package=$(readlink -f "$package")
    case $package in
    *.deb) DEBIAN_FRONTEND=noninteractive apt-get install -y -o DPkg::Lock::Timeout=300 "$package" ;;
    *.rpm) dnf install -y "$package" ;;
    *) echo "$package is neither a deb nor an rpm" >&2 && exit 2 ;;
    esac
    rm "$package"
done

# Settings that all clusters share belong in /etc/nodekeeper/config.toml by now.
nodekeeper config check

# The agent is running if the source AMI had it already.
systemctl stop nodekeeper-join kubelet nodekeeper
nodekeeper prepare-image
cloud-init clean --logs
