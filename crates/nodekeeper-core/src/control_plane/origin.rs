//! Which certificates are kubeadm's own. Only those are signed again: to renew a guest's would
//! give back access that was meant to end.

use super::usage::Usage;
use crate::cert::info::Subject;

const COMPONENTS: [&str; 2] = ["system:kube-controller-manager", "system:kube-scheduler"];
const ADMINISTRATORS: [&str; 2] = ["kubernetes-admin", "kubernetes-super-admin"];
const ADMINISTRATORS_GROUPS: [&str; 2] = ["kubeadm:cluster-admins", "system:masters"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// It is watched, and never signed.
    Other,
    /// It has the subject of one of kubeadm's or the place of one, but not both. It is the
    /// installer's only if it was made together with the node's other certificates.
    Doubtful,
    Kubeadm,
}

/// A user of a kubeconfig.
pub struct User<'a> {
    pub name: &'a str,
    pub is_current: bool,
    /// `None` if it has no certificate that can be read.
    pub subject: Option<&'a Subject>,
    pub is_from_cluster_ca: bool,
}

/// The user that a kubeconfig is there for. Every other user's origin is [`Origin::Other`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MainUser {
    /// Its place among the users.
    pub index: usize,
    pub origin: Origin,
}

/// `users` are those of the kubeconfig that `usage` names.
pub fn main_user(usage: &Usage, users: &[User]) -> Option<MainUser> {
    if usage.kubeadm.is_some()
        && let Some(index) = kubeadms_own(users)
    {
        return Some(MainUser { index, origin: Origin::Kubeadm });
    }
    let index = users.iter().position(|user| user.is_current)?;
    let origin = match &usage.kubeadm {
        None if users[index].has_kubeadms_subject() && users[index].is_from_cluster_ca => {
            Origin::Doubtful
        }
        None => Origin::Other,
        Some(_) if users.len() > 1 => Origin::Other,
        // The component has no other way to log in.
        Some(used_as)
            if used_as.leaf.reader.is_some() && usage.path.ends_with(used_as.leaf.name) =>
        {
            Origin::Kubeadm
        }
        Some(_) => Origin::Doubtful,
    };
    Some(MainUser { index, origin })
}

/// Whether the server of the kubeconfig's current context is this cluster's.
pub fn is_for_this_cluster(usage: &Usage, users: &[User], main: Option<MainUser>) -> bool {
    let Some(index) = users.iter().position(|user| user.is_current) else {
        return usage.kubeadm.is_some();
    };
    let current = &users[index];
    if usage.kubeadm.is_none() {
        return current.is_from_cluster_ca && current.has_kubeadms_subject();
    }
    current.is_from_cluster_ca || main.is_some_and(|main| main.index == index)
}

/// Of several users with kubeadm's subject, some may be another cluster's, or old ones that were
/// meant to end. kubeadm names its own after the certificate.
fn kubeadms_own(users: &[User]) -> Option<usize> {
    let mut candidates: Vec<usize> =
        (0..users.len()).filter(|index| users[*index].has_kubeadms_subject()).collect();
    if candidates.iter().any(|index| users[*index].is_from_cluster_ca) {
        candidates.retain(|index| users[*index].is_from_cluster_ca);
    }
    if let [only] = candidates[..] {
        return Some(only);
    }
    let named =
        candidates.iter().find(|index| users[**index].common_name() == Some(users[**index].name));
    named.or(candidates.iter().find(|index| users[**index].is_current)).copied()
}

impl User<'_> {
    fn common_name(&self) -> Option<&str> {
        self.subject?.common_name.as_deref()
    }

    fn has_kubeadms_subject(&self) -> bool {
        let (Some(subject), Some(name)) = (self.subject, self.common_name()) else { return false };
        let is_admin_group = |group: &String| ADMINISTRATORS_GROUPS.contains(&group.as_str());
        COMPONENTS.contains(&name)
            || (ADMINISTRATORS.contains(&name) && subject.organizations.iter().any(is_admin_group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control_plane::samples::{kubeadm_leaf, usages};
    use crate::control_plane::usage::{KubeadmUse, Role};

    const ADMIN: &str = "kubernetes-admin";

    /// The file is used as the leaf `used_as`. Each user is its name and its common name, and the
    /// first is the current one. The one named `hub` is another cluster's.
    fn main_of(file: &str, used_as: Option<&str>, users: &[(&str, &str)]) -> (usize, Origin) {
        let subject = |(_, name): &(&str, &str)| Subject {
            common_name: Some((*name).to_owned()),
            organizations: vec!["system:masters".into()],
        };
        let subjects: Vec<Subject> = users.iter().map(subject).collect();
        let mut list = Vec::new();
        for (index, (name, _)) in users.iter().enumerate() {
            let (is_current, subject) = (index == 0, Some(&subjects[index]));
            list.push(User { name, is_current, subject, is_from_cluster_ca: *name != "hub" });
        }
        let kubeadm = used_as.map(|name| KubeadmUse {
            leaf: kubeadm_leaf(name),
            ca: usages(&[]).cluster_ca(),
            served_at: None,
        });
        let usage = Usage { path: file.into(), role: Role::Unknown, reader: None, kubeadm };
        let main = main_user(&usage, &list).unwrap();
        (main.index, main.origin)
    }

    #[test]
    fn the_administrator_is_found_behind_whoever_is_current() {
        let main = |users: &[_]| main_of("admin.conf", Some("admin.conf"), users);
        assert_eq!(main(&[("g", "guest"), ("a", ADMIN)]), (1, Origin::Kubeadm));
        assert_eq!(main(&[("hub", ADMIN), ("a", ADMIN)]), (1, Origin::Kubeadm));
        assert_eq!(main(&[("for-a-week", ADMIN), (ADMIN, ADMIN)]), (1, Origin::Kubeadm));
        assert_eq!(main(&[("g", "guest"), ("a", ADMIN), ("b", ADMIN)]), (0, Origin::Other));
        assert_eq!(main(&[("a", "alice")]), (0, Origin::Doubtful));
    }

    #[test]
    fn a_components_only_user_under_another_name_is_kubeadms_only_in_kubeadms_file() {
        let main = |file, users: &[_]| main_of(file, Some("scheduler.conf"), users);
        assert_eq!(main("/k/scheduler.conf", &[("s", "s")]), (0, Origin::Kubeadm));
        assert_eq!(main("/k/alice.conf", &[("s", "s")]), (0, Origin::Doubtful));
        assert_eq!(main("/k/scheduler.conf", &[("g", "g"), ("s", "s")]), (0, Origin::Other));
    }

    #[test]
    fn in_any_other_file_kubeadms_subject_from_this_cluster_may_be_a_copy() {
        let main = |users: &[_]| main_of("vendor.conf", None, users);
        assert_eq!(main(&[("a", ADMIN)]), (0, Origin::Doubtful));
        assert_eq!(main(&[("hub", ADMIN)]), (0, Origin::Other));
        assert_eq!(main(&[("w", "webhook"), ("a", ADMIN)]), (0, Origin::Other));
    }
}
