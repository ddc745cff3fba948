//! `prestart`, the gate in front of kubelet.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Login, Validity};
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, CONFIG, NAME, Node, Output, Process};

use crate::{ENV_FILE, SECRET_FILE, STATE_DIR, kubelet_env, sourced, with_secret};

const KUBEADM_ENV: &str = "/run/nodekeeper/kubeadm.env";
const CONFIG_ARGS: &str = "--config=/var/lib/kubelet/config.yaml";
const KUBECONFIG_ARGS: &str = "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
                               --kubeconfig=/etc/kubernetes/kubelet.conf";

/// With the variables of kubeadm's unit, and no service to ask.
fn prestart_as_kubeadm(node: &Node, config_args: &str) -> Output {
    let asked = || node.imds.requests().len() + node.api.requests().len();
    let before = asked();
    let mut command = node.command("prestart");
    command.env("KUBELET_CONFIG_ARGS", config_args).env("KUBELET_KUBECONFIG_ARGS", KUBECONFIG_ARGS);
    let output = Process::start(&mut command).finish();
    assert_eq!(asked(), before, "the gate used the network");
    output
}

/// The value that kubelet's unit ends up with.
fn kubeconfig_args(node: &Node) -> String {
    let edited = sourced(node, KUBEADM_ENV, "KUBELET_KUBECONFIG_ARGS");
    if edited.is_empty() { KUBECONFIG_ARGS.into() } else { edited }
}

#[test]
fn a_first_boot_is_held_until_the_name_is_set_and_every_asset_written() {
    let node = with_secret();
    node.run("prestart").exits(1).says("name");
    node.s3.delete("assets", "secret.enc");
    node.run("apply").exits(1);
    node.run("prestart").exits(1).says("asset");
    node.upload("secret.enc", "late");
    node.apply();
    node.run("prestart").exits(0);
}

#[test]
fn a_node_that_joined_before_the_agent_ever_ran_passes() {
    let node = with_secret();
    node.join_as("chosen", Validity::fresh());
    prestart_as_kubeadm(&node, CONFIG_ARGS).exits(0);
    let flags = node.try_read(KUBEADM_ENV).unwrap_or_default();
    assert!(!flags.contains(NAME) && !flags.contains("--provider-id"), "{flags}");
}

#[test]
fn a_joined_node_passes_after_a_reboot_with_a_broken_configuration_and_keeps_its_flags() {
    let node = with_secret();
    node.apply();
    node.join(Validity::fresh());
    let flags = kubelet_env(&node, "NODEKEEPER_KUBELET_ARGS");
    node.reboot();
    node.write(CONFIG, "not TOML");
    node.remove(SECRET_FILE);
    prestart_as_kubeadm(&node, CONFIG_ARGS).exits(0);
    assert_eq!(kubelet_env(&node, "NODEKEEPER_KUBELET_ARGS"), flags);
}

#[test]
fn an_asset_added_later_never_holds_a_joined_node() {
    let node = Node::new();
    node.apply();
    node.join(Validity::fresh());
    node.configure("[assets.new]\nsource = 's3://assets/absent'\npath = '/etc/new'");
    node.run("apply").exits(1);
    node.run("prestart").exits(0);
}

#[test]
fn unreadable_state_never_holds_a_joined_node() {
    let node = Node::new();
    node.apply();
    node.join(Validity::fresh());
    node.reboot();
    for path in node.snapshot().under(STATE_DIR).paths() {
        node.write(path, [0xff; 64]);
    }
    prestart_as_kubeadm(&node, CONFIG_ARGS).exits(0);
    node.remove(STATE_DIR);
    node.write(STATE_DIR, "a file");
    node.reboot();
    node.write("/run", "a file");
    prestart_as_kubeadm(&node, CONFIG_ARGS).exits(0);
    assert!(!node.exists(ENV_FILE));
}

#[test]
fn our_flags_go_ahead_of_the_operators_and_no_other_variable_is_touched() {
    let node = Node::new();
    node.apply();
    let theirs = format!("{CONFIG_ARGS} --root-dir=/a$b");
    prestart_as_kubeadm(&node, &theirs).exits(0);
    let ours = kubelet_env(&node, "NODEKEEPER_KUBELET_ARGS");
    assert_eq!(sourced(&node, KUBEADM_ENV, "KUBELET_CONFIG_ARGS"), format!("{ours} {theirs}"));
    assert!(!node.read(KUBEADM_ENV).contains("KUBELET_EXTRA_ARGS"));
    assert_eq!(kubeconfig_args(&node), KUBECONFIG_ARGS);
}

#[test]
fn a_provider_id_in_kubelets_own_configuration_is_not_overridden_by_our_flag() {
    let node = Node::new();
    node.apply();
    node.write("/var/lib/kubelet/config.yaml", "providerID: theirs\n");
    prestart_as_kubeadm(&node, CONFIG_ARGS).exits(0);
    let expected = format!("--hostname-override={NAME} {CONFIG_ARGS}");
    assert_eq!(sourced(&node, KUBEADM_ENV, "KUBELET_CONFIG_ARGS"), expected);
}

#[test]
fn the_bootstrap_flag_is_dropped_only_when_it_would_make_kubelet_exit() {
    for (validity, has_bootstrap_file, dropped) in [
        (Validity::fresh(), false, false),
        (Validity::expired(), true, false),
        (Validity::expired(), false, true),
    ] {
        let node = Node::new();
        node.apply();
        node.join(validity);
        if has_bootstrap_file {
            node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token(BOOTSTRAP_TOKEN));
        }
        prestart_as_kubeadm(&node, CONFIG_ARGS).exits(0);
        let args = kubeconfig_args(&node);
        assert_eq!(!args.contains("--bootstrap-kubeconfig"), dropped, "{validity:?}: {args}");
        assert!(args.contains("--kubeconfig=/etc/kubernetes/kubelet.conf"), "{args}");
    }
}
