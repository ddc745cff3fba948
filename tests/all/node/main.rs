//! The installed agent on a booted node with real systemd, cloud-init, kubeadm and kubelet.
#![cfg(test)]

mod boot;
mod harmless;
mod join_unit;
mod joining;
mod naming;
mod package;
mod recovery;
mod renewal;
mod rig;
mod selinux;
mod upgrade;
