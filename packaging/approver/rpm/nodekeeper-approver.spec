# packaging/build fills in the @NAMES@ and gives rpmbuild a finished tree as %%{staged}.

# The tree is final: no stripping, recompressing or debug package.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name:       nodekeeper-approver
Version:    @VERSION@
Release:    @RELEASE@
Summary:    Approves kubelets' certificate requests by their EC2 identity
License:    Apache-2.0
Packager:   nodekeeper project <nodekeeper@example.org>
Requires:   glibc >= @GLIBC@
Requires(post): systemd
Requires(preun): systemd
Recommends: ca-certificates

%description
On a control-plane node, nodekeeper-approver lets a worker join, or recover
from an expired certificate, once AWS confirms which instance it is. It also
approves kubelets' requests for serving certificates.

%install
cp -a "%{staged}/." "%{buildroot}"

%post
if [ "$1" -eq 1 ]; then
    # At boot it runs only where it has a configuration.
    systemctl --no-reload --quiet enable nodekeeper-approver.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ]; then
    if [ -d /run/systemd/system ]; then
        systemctl stop nodekeeper-approver.service || :
    fi
    systemctl --no-reload --quiet disable nodekeeper-approver.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then
        systemctl try-restart nodekeeper-approver.service || :
    fi
fi

%files
%defattr(-,root,root,-)
%dir /etc/nodekeeper
/usr/bin/nodekeeper-approver
/usr/lib/systemd/system/nodekeeper-approver.service
/usr/lib/systemd/system-preset/80-nodekeeper-approver.preset
/usr/share/bash-completion/completions/nodekeeper-approver
/usr/share/fish/vendor_completions.d/nodekeeper-approver.fish
/usr/share/zsh/site-functions/_nodekeeper-approver
%doc /usr/share/doc/nodekeeper-approver
%doc /usr/share/man/man1/*
%license /usr/share/licenses/nodekeeper-approver
