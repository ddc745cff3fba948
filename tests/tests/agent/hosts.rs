//! Our line in `/etc/hosts`, and everything else about that file.

use std::os::unix::fs::{MetadataExt, chown};

use nodekeeper_sim::Instance;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{NAME, Node};

use crate::STATE_DIR;

const HOSTS: &str = "/etc/hosts";

fn our_lines(node: &Node) -> Vec<String> {
    node.read(HOSTS).lines().filter(|line| line.contains(NAME)).map(str::to_owned).collect()
}

#[test]
fn other_lines_are_kept_byte_for_byte_and_the_original_is_backed_up() {
    let node = Node::new();
    let original =
        b"\xef\xbb\xbf# caf\xe9\r\n127.0.0.1\tlocalhost \r\n\r\n10.1.1.1 db  # no newline";
    node.write(HOSTS, original);
    node.apply();
    let edited = std::fs::read(node.path(HOSTS)).unwrap();
    let added = String::from_utf8_lossy(edited.strip_prefix(original).unwrap());
    assert!(added.starts_with(&format!("\n10.0.0.5 {NAME} ip-10-0-0-5")), "{added:?}");
    let state = node.snapshot().under(STATE_DIR);
    let [backup] = state.holding("no newline")[..] else { panic!("{:?}", state.paths()) };
    assert_eq!(std::fs::read(node.path(backup)).unwrap(), original);
}

#[test]
fn mode_owner_and_extended_attributes_are_kept() {
    let node = Node::new();
    let path = node.path(HOSTS);
    node.set_mode(HOSTS, 0o664);
    // These two take root, and a file system with attributes. An SELinux label is one of them.
    let _ = chown(&path, Some(12), Some(34));
    let _ = xattr::set(&path, "user.label", b"net_conf_t");
    let attributes = || {
        let metadata = path.metadata().unwrap();
        let label = xattr::get(&path, "user.label").ok().flatten();
        (metadata.mode(), metadata.uid(), metadata.gid(), label)
    };
    let before = attributes();
    node.apply();
    assert_eq!(our_lines(&node).len(), 1);
    assert_eq!(attributes(), before);
}

#[test]
fn an_operators_own_line_for_the_name_is_enough() {
    let node = Node::new();
    node.write(HOSTS, format!("127.0.1.1 {}\n", NAME.to_uppercase()));
    let before = node.snapshot().under(HOSTS);
    node.apply();
    before.assert_same(&node.snapshot().under(HOSTS));
}

#[test]
fn a_missing_file_is_created_readable_by_all() {
    let node = Node::new();
    node.remove(HOSTS);
    node.remove("/etc/hostname");
    node.apply();
    assert_eq!(our_lines(&node).len(), 1);
    assert_eq!([node.mode(HOSTS), node.mode("/etc/hostname")], [0o644; 2]);
}

#[test]
fn a_link_stays_a_link() {
    let node = Node::new();
    node.write("/var/hosts", "10.1.1.1 db\n");
    node.link(HOSTS, "../var/hosts");
    node.apply();
    assert!(node.path(HOSTS).is_symlink());
    assert!(node.read("/var/hosts").starts_with(&format!("10.1.1.1 db\n10.0.0.5 {NAME}")));
}

#[test]
fn the_line_comes_back_when_the_file_is_rewritten() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    node.write(HOSTS, "127.0.0.1 localhost\n10.2.2.2 new\n");
    agent.wait_until("our line", |_| our_lines(&node).len() == 1);
    assert!(node.read(HOSTS).contains("10.2.2.2 new\n"));
}

#[test]
fn an_ipv6_only_instance_gets_its_ipv6_address() {
    let node = Node::on(Instance::default().ipv6_only());
    node.apply();
    assert!(
        node.read(HOSTS).contains("\n2001:db8::5 i-0123456789abcdef0."),
        "{}",
        node.read(HOSTS)
    );
}

#[test]
fn a_file_that_is_being_rewritten_in_place_is_not_taken_from_under_its_writer() {
    use std::io::Write;

    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    // As `slow-command >/etc/hosts` does.
    let mut writer = std::fs::File::create(node.path("/etc/hosts")).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(700));
    writer.write_all(b"10.0.0.7 registry\n").unwrap();
    drop(writer);
    agent.wait_until("our line", |_| !our_lines(&node).is_empty());
    assert!(node.read("/etc/hosts").starts_with("10.0.0.7 registry\n"));
}

#[test]
fn a_link_to_a_special_file_is_reported_and_that_file_is_not_replaced() {
    use std::os::unix::fs::FileTypeExt;

    for path in [HOSTS, "/etc/hostname"] {
        let node = Node::new();
        nix::unistd::mkfifo(&node.path("/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        node.link(path, "../pipe");
        node.run("apply --timeout 1h").exits(1).says("/pipe");
        assert!(node.path("/pipe").metadata().unwrap().file_type().is_fifo());
    }
}
