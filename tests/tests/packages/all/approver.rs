//! The approver's deb and rpm. The `kubeadm` suite boots the deb.

use std::process::Command;

use nodekeeper_tests::lab::{Need, packager, require, run};
use nodekeeper_tests::quick::approver_binary;
use tempfile::TempDir;

#[test]
fn both_formats_hold_every_part_and_none_of_the_agents_and_lintian_finds_no_error() {
    if !require(&["dpkg-deb", "rpmbuild", "lintian"].map(Need::Program)) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let built = run(packager()
        .args(["--any-glibc", "--approver"])
        .arg(approver_binary())
        .arg("--out")
        .arg(dir.path()));
    let [deb, rpm] = [".deb", ".rpm"]
        .map(|suffix| built.lines().find(|path| path.ends_with(suffix)).expect(suffix));
    for listing in [
        run(Command::new("dpkg-deb").args(["--contents", deb])),
        run(Command::new("rpm").args(["-qlvp", rpm])),
    ] {
        for part in [
            "bin/nodekeeper-approver",
            "system/nodekeeper-approver.service",
            "system-preset/80-nodekeeper-approver.preset",
            "nodekeeper-approver-manifests.1.gz",
            "THIRD-PARTY-LICENSES",
        ] {
            assert!(listing.contains(part), "{part} is not in\n{listing}");
        }
        let mut files = listing.lines().filter(|line| line.starts_with('-'));
        assert_eq!(files.find(|line| !line.contains("nodekeeper-approver")), None);
    }
    run(Command::new("lintian").args(["--fail-on=error", deb]));
    assert_eq!(
        run(Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(&dir)).lines().count(),
        2
    );
}
