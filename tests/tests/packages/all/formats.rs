//! The three formats: what they hold, and what installing each one does.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nodekeeper_tests::lab::{self, Need, require, run, try_run};
use nodekeeper_tests::quick::{NAME, Node, Process};

use super::built::{self, install, package};

const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/nodekeeper.service";
const CLOUD_INIT: &str = "/etc/cloud/cloud.cfg.d/90-nodekeeper.cfg";
const EVERYWHERE: [&str; 19] = [
    CLOUD_INIT,
    "/usr/bin/nodekeeper",
    "/usr/lib/nodekeeper/release-kubelet",
    "/usr/lib/systemd/system/nodekeeper.service",
    "/usr/lib/systemd/system/nodekeeper-hold.service",
    "/usr/lib/systemd/system/nodekeeper-join.service",
    "/usr/lib/systemd/system/nodekeeper.path",
    "/usr/lib/systemd/system/kubelet.service.d/20-nodekeeper.conf",
    "/usr/lib/systemd/system-preset/80-nodekeeper.preset",
    "/usr/share/bash-completion/completions/nodekeeper",
    "/usr/share/fish/vendor_completions.d/nodekeeper.fish",
    "/_nodekeeper",
    "/usr/share/man/man1/nodekeeper.1.gz",
    "/usr/share/man/man1/nodekeeper-config-check.1.gz",
    "/usr/share/man/man1/nodekeeper-join.1.gz",
    "/usr/share/doc/nodekeeper/getting-started.md",
    "/usr/share/doc/nodekeeper/examples/config.toml",
    "/usr/share/doc/nodekeeper/alerts",
    "/nodekeeper/THIRD-PARTY-LICENSES",
];

fn ask(program: &str, options: &[&str], suffix: &str) -> String {
    run(Command::new(program).args(options).arg(package(suffix)))
}

#[test]
fn the_checksums_cover_all_three_packages() {
    if !built::build() {
        return;
    }
    let report =
        run(Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(built::dir()));
    for suffix in [".deb", ".rpm", ".tar.gz"] {
        assert!(report.contains(&format!("{suffix}: OK")), "{report}");
    }
}

#[test]
fn every_format_holds_every_part_and_only_root_can_change_it() {
    if !built::build() {
        return;
    }
    let listings = [
        (ask("dpkg-deb", &["--contents"], ".deb"), "/nodekeeper/copyright"),
        (ask("rpm", &["-qlvp"], ".rpm"), "/usr/share/licenses/nodekeeper/LICENSE"),
        (ask("tar", &["-tvzf"], ".tar.gz"), "/nodekeeper/LICENSE"),
    ];
    for (listing, licence) in listings {
        for part in EVERYWHERE.into_iter().chain([licence]) {
            let is_there = listing.lines().any(|line| line.trim_end_matches('/').ends_with(part));
            assert!(is_there, "{part} is not in\n{listing}");
        }
        for line in listing.lines() {
            assert!(["-rw-r--r--", "-rwxr-xr-x", "drwxr-xr-x"].contains(&&line[..10]), "{line}");
            assert!(line.matches("root").count() == 2 || line.contains(" 0/0 "), "{line}");
        }
    }
}

#[test]
fn a_release_candidate_sorts_before_its_release_and_the_cloud_init_setting_can_be_edited() {
    if !built::build() {
        return;
    }
    assert_eq!(ask("dpkg-deb", &["--showformat=${Version}", "-W"], ".deb"), "9.8.7~rc.1-6");
    assert_eq!(ask("rpm", &["--queryformat=%{EVR}", "-qp"], ".rpm"), "9.8.7~rc.1-6");
    assert_eq!(ask("rpm", &["--configfiles", "-qp"], ".rpm"), CLOUD_INIT);
    assert_eq!(
        run(Command::new("dpkg-deb").arg("-I").arg(package(".deb")).arg("conffiles")),
        CLOUD_INIT
    );
}

#[test]
fn lintian_finds_no_error() {
    if require(&[Need::Program("lintian")]) && built::build() {
        let report = try_run(Command::new("lintian").arg("--fail-on=error").arg(package(".deb")));
        assert!(report.is_ok(), "{report:?}");
    }
}

#[test]
fn the_tarball_installs_a_working_agent_outside_the_checkout() {
    if !built::build() {
        return;
    }
    let node = Node::new();
    install(&node, &[]);
    assert!(node.exists(ENABLED));
    assert_eq!(node.read("/etc/hostname"), "localhost\n");

    let mut agent = Command::new(node.path("/usr/bin/nodekeeper"));
    agent.env_clear().current_dir("/").arg("--root").arg(node.root()).arg("apply");
    Process::start(&mut agent).finish().exits(0);
    assert_eq!(node.read("/etc/hostname").trim(), NAME);

    let complete = "source $0; COMP_WORDS=(nodekeeper pre) COMP_CWORD=1
        _nodekeeper nodekeeper pre nodekeeper; echo ${COMPREPLY[@]}";
    let script = node.path("/usr/share/bash-completion/completions/nodekeeper");
    assert_eq!(
        run(Command::new("bash").args(["-c", complete]).arg(script)),
        "prestart prepare-image"
    );

    let notice = node.read("/usr/share/doc/nodekeeper/THIRD-PARTY-LICENSES");
    assert!(notice.contains("\naws-lc-sys v") && notice.contains("Permission is hereby granted"));
    assert!(!notice.contains("proptest"), "the tests' own crates are not in the binary");

    // An upgrade keeps the operator's choices.
    node.write(CLOUD_INIT, "preserve_hostname: false\n");
    node.remove(ENABLED);
    install(&node, &[]);
    assert_eq!(node.read(CLOUD_INIT), "preserve_hostname: false\n");
    assert!(!node.exists(ENABLED));
}

/// The real rpm runs the scriptlets on a disk that is not booted, so once the real `systemctl` has
/// enabled the unit, one that only takes notes stands for a running systemd.
#[test]
fn the_rpm_enables_without_starting_restarts_only_the_agent_and_leaves_kubelet_its_name() {
    if !built::build() {
        return;
    }
    lab::isolated(&[Need::Kubernetes, Need::NodeRoot], || {
        let node = lab::Node::blank();
        let notes = node.path("/systemctl.log");
        let rpm = |words: &[&str]| {
            let mut rpm = Command::new("rpm");
            run(rpm
                .arg("--root")
                .arg(node.path("/"))
                .args(["--dbpath=/rpm", "--nodeps"])
                .args(words));
            let calls = fs::read_to_string(&notes).unwrap_or_default();
            let _ = fs::remove_file(&notes);
            calls
                .lines()
                .filter(|call| !call.starts_with("show "))
                .map(str::to_owned)
                .collect::<BTreeSet<_>>()
        };
        let file = package(".rpm").display().to_string();
        rpm(&["--install", &file]);
        assert_eq!(node.sh("systemctl is-enabled nodekeeper"), "enabled");

        // What Fedora's family does at a boot with no machine ID.
        node.write("/usr/lib/systemd/system-preset/99-default-disable.preset", "disable *\n");
        let after_presets = "systemctl preset nodekeeper kubelet 2>/dev/null
            systemctl is-enabled nodekeeper kubelet";
        assert_eq!(node.sh(after_presets), "enabled\ndisabled");

        node.write("/usr/bin/systemctl", "#!/bin/sh\necho \"$@\" >>/systemctl.log\n");
        fs::set_permissions(node.path("/usr/bin/systemctl"), PermissionsExt::from_mode(0o755))
            .unwrap();
        fs::create_dir_all(node.path("/run/systemd/system")).unwrap();
        let upgrade = rpm(&["--reinstall", &file]);
        assert_eq!(Vec::from_iter(upgrade), ["daemon-reload", "try-restart nodekeeper.service"]);

        let flags = "/var/lib/kubelet/kubeadm-flags.env";
        node.write(flags, "KUBELET_KUBEADM_ARGS=\"--v=2\"\n");
        node.write(
            "/run/nodekeeper/kubelet.env",
            "NODEKEEPER_KUBELET_ARGS=--hostname-override=a\n",
        );
        let stop = "stop nodekeeper.service nodekeeper-hold.service nodekeeper-join.service";
        let erase = rpm(&["--erase", "nodekeeper"]);
        assert_eq!(
            Vec::from_iter(erase),
            ["--no-reload --quiet disable nodekeeper.service", "daemon-reload", stop]
        );
        assert_eq!(
            node.sh(&format!("cat {flags}")),
            "KUBELET_KUBEADM_ARGS=\"--hostname-override=a --v=2\""
        );
        assert_eq!(node.sh("find /usr /run -name '*nodekeeper*'"), "");

        let fresh = rpm(&["--install", &file]);
        assert_eq!(
            Vec::from_iter(fresh),
            ["--no-reload --quiet enable nodekeeper.service", "daemon-reload"]
        );
    });
}
