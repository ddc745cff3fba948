//! What proves that a silent member's instance is gone, and what does not.

use super::*;

#[test]
fn a_silent_member_is_looked_up_and_removed_once_its_address_is_free() {
    let case = Case::new();
    let silent = vec![case.members[2].member.clone()];
    assert_eq!(case.step_given(&Answer::NotAsked), MemberStep::LookUp(silent));
    case.removes(3, "no network interface");
    Case::on_instance("terminated").removes(3, "i-0000000000000dead, which is terminated");
    Case::at(&["https://[2001:db8::3]:2380"]).removes(3, "2001:db8::3");
    Case::with_third(unstarted_learner(3)).removes(3, "10.0.0.3");
    Case::with_third(unstarted_learner(OWN)).removes(OWN, "this instance");
}

#[test]
fn the_member_with_the_newcomers_very_name_and_address_is_removed() {
    let mut case = Case::with_third(member(OWN, Response::Silent));
    case.evidence.nodes.insert(case.newcomer.name.clone(), node_of(OLD));
    case.removes(OWN, "address of this instance");
    case.evidence.instances.push(old_instance("terminated"));
    case.removes(OWN, "address of this instance");
}

#[test]
fn an_instance_keeps_its_address_though_its_interface_is_not_listed() {
    let mut case = Case::new();
    let address = "10.0.0.3".parse().unwrap();
    case.evidence.instances_at.insert(address, vec![old_instance("terminated")]);
    case.removes(3, "no network interface");
    let found = vec![old_instance("terminated"), old_instance("stopped")];
    case.evidence.instances_at.insert(address, found);
    case.keeps("which is stopped");
}

#[test]
fn only_a_terminated_instance_is_gone() {
    for state in ["stopped", "stopping", "pending", "running", "shutting-down", "partly described"]
    {
        Case::on_instance(state).keeps(&format!("{OLD}, which is {state}"));
    }
}

#[test]
fn an_error_from_ec2_removes_nothing() {
    let step = Case::new().step_given(&Answer::Failed(ec2_error()));
    assert!(matches!(&step, MemberStep::Stop(why) if why.reason == Reason::Throttled), "{step:?}");
}

#[test]
fn a_list_that_lacks_the_newcomer_proves_nothing() {
    let mut case = Case::new();
    case.evidence.interfaces = vec![interface("10.0.0.5", Some(OLD))];
    case.keeps("incomplete");
}

#[test]
fn an_instance_that_ec2_does_not_list_keeps_its_address() {
    let mut case = Case::on_instance("terminated");
    case.evidence.instances.clear();
    case.keeps("which EC2 does not list");
}

#[test]
fn a_detached_interface_keeps_its_address() {
    for addresses in ["10.0.0.3", "10.0.0.0/30"] {
        let mut case = Case::new();
        case.evidence.interfaces.push(interface(addresses, None));
        case.keeps("the address of eni-1");
    }
}

#[test]
fn an_address_outside_this_vpc_is_not_judged() {
    for url in ["https://10.0.1.3:2380", "https://[2001:db8:1::3]:2380", "https://[::a00:3]:2380"] {
        Case::at(&[url]).keeps("no subnet of this VPC");
    }
}

#[test]
fn an_address_in_another_accounts_subnet_is_not_judged() {
    let mut case = Case::new();
    case.evidence.subnets[0].owner = "444455556666".into();
    case.keeps("444455556666 shares");
    case.members[2] = member(OWN, Response::Silent);
    case.removes(OWN, "this instance");
}

#[test]
fn a_host_name_is_not_judged() {
    Case::at(&["https://10.0.0.3:2380", "https://etcd-3.internal:2380"]).keeps("no IP address");
}

#[test]
fn a_member_with_no_peer_url_is_not_judged() {
    Case::at(&[]).keeps("no IP address");
}

#[test]
fn every_address_of_a_member_must_be_free() {
    Case::at(&["https://10.0.0.3:2380", "https://192.168.0.3:2380"]).keeps("192.168.0.3 is in no");
}

#[test]
fn a_member_is_kept_while_its_nodes_instance_exists() {
    let mut case = Case::new();
    case.evidence.nodes.insert("ip-10-0-0-3".parse().unwrap(), node_of(OLD));
    case.evidence.instances.push(old_instance("stopped"));
    case.keeps("its Node is that of i-0000000000000dead, which is stopped");
}

#[test]
fn a_member_whose_data_is_on_this_disk_is_kept() {
    let mut case = Case::with_third(member(OWN, Response::Silent));
    case.newcomer.has_etcd_data = true;
    case.keeps("data on its disk");
}

#[test]
fn the_member_of_an_instance_that_has_lost_its_disk_is_kept() {
    let mut case = Case::with_third(member(OWN, Response::Silent));
    let node = node_of(case.newcomer.instance.as_str());
    case.evidence.nodes.insert(case.newcomer.name.clone(), node);
    case.keeps("lost its disk");
}

#[test]
fn a_block_holds_exactly_its_addresses() {
    let holds =
        |block, address: &str| Cidr::parse(block).unwrap().contains(address.parse().unwrap());
    assert!(holds("10.0.0.0/23", "10.0.1.255") && !holds("10.0.0.0/23", "10.0.2.0"));
    assert!(holds("10.0.0.3", "10.0.0.3") && !holds("10.0.0.3", "10.0.0.2"));
    assert!(holds("::/0", "2001:db8::1") && !holds("::/0", "10.0.0.3"));
    assert_eq!(Cidr::parse("10.0.0.0/33"), None);
}
