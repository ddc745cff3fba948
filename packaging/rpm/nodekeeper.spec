# packaging/build fills in the @NAMES@ and gives rpmbuild a finished tree as %%{staged}.

# The tree is final: no stripping, recompressing or debug package.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name:       nodekeeper
Version:    @VERSION@
Release:    @RELEASE@
Summary:    Keeps a self-managed Kubernetes node on EC2 fit for kubelet
License:    Apache-2.0
Packager:   nodekeeper project <nodekeeper@example.org>
Requires:   coreutils, grep, sed
Requires:   glibc >= @GLIBC@
Requires(post): coreutils, systemd
Requires(preun): coreutils, grep, sed, systemd
Recommends: ca-certificates

%description
At boot, nodekeeper gives the node one name, fetches and decrypts its files
from AWS, writes the cloud provider's configuration, and then lets kubelet
start. It renews kubelet's client certificate early, recovers one that has
expired, and watches or renews those of a kubeadm control plane.

%install
cp -a "%{staged}/." "%{buildroot}"

%post
if [ "$1" -eq 1 ]; then
    # What release-kubelet left at an earlier removal.
    rm -f /etc/systemd/system/*.service.d/20-node-name.conf /etc/cloud/cloud.cfg.d/90-node-name.cfg
    # Not `preset`, so that it is enabled as the deb and the tarball enable it. The agent is not
    # started, so that an image builder keeps its own name.
    systemctl --no-reload --quiet enable nodekeeper.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ]; then
    if [ -d /run/systemd/system ]; then
        systemctl stop nodekeeper.service nodekeeper-hold.service nodekeeper-join.service || :
    fi
    # If this fails the package stays, since kubelet might not come back under its name without it.
    /usr/lib/nodekeeper/release-kubelet || exit
    systemctl --no-reload --quiet disable nodekeeper.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then
        systemctl try-restart nodekeeper.service || :
    fi
fi
if [ "$1" -eq 0 ]; then
    rm -rf /run/nodekeeper
fi

%files
%defattr(-,root,root,-)
%config(noreplace) /etc/cloud/cloud.cfg.d/90-nodekeeper.cfg
/etc/nodekeeper
/usr/bin/nodekeeper
/usr/lib/nodekeeper
/usr/lib/systemd/system/*
/usr/lib/systemd/system-preset/80-nodekeeper.preset
/usr/share/bash-completion/completions/nodekeeper
/usr/share/fish/vendor_completions.d/nodekeeper.fish
/usr/share/zsh/site-functions/_nodekeeper
%doc /usr/share/doc/nodekeeper
%doc /usr/share/man/man1/*
%license /usr/share/licenses/nodekeeper
