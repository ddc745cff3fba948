//! Which certificates are kubeadm's own. Only those are signed again: to renew a guest's would
//! give back access that was meant to end.

use super::layout::KubeadmLeaf;
use crate::cert::info::Subject;

const COMPONENTS: [&str; 2] = ["system:kube-controller-manager", "system:kube-scheduler"];
const ADMINISTRATORS: [&str; 2] = ["kubernetes-admin", "kubernetes-super-admin"];
const ADMINISTRATORS_GROUPS: [&str; 2] = ["kubeadm:cluster-admins", "system:masters"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// It is watched, and never signed.
    Other,
    /// The only user of `admin.conf` or `super-admin.conf`, under a name that kubeadm does not
    /// give. It is the installer's if it was made together with the node's other certificates.
    RenamedAdministrator,
    Kubeadm,
}

/// A user of a kubeconfig.
pub struct User<'a> {
    pub name: &'a str,
    pub is_current: bool,
    /// `None` if it has no certificate that can be read.
    pub subject: Option<&'a Subject>,
}

/// The user that a kubeconfig is there for. Every other user's origin is [`Origin::Other`].
#[derive(Debug, PartialEq, Eq)]
pub struct MainUser {
    /// Its place among the users.
    pub index: usize,
    pub origin: Origin,
}

/// `kubeadm` says which of kubeadm's kubeconfigs the file is, if it is one.
pub fn main_user(kubeadm: Option<&KubeadmLeaf>, users: &[User]) -> Option<MainUser> {
    let current = users.iter().position(|user| user.is_current);
    if let Some(index) = current
        && users[index].has_kubeadms_subject()
    {
        return Some(MainUser { index, origin: Origin::Kubeadm });
    }
    let Some(kubeadm) = kubeadm else {
        return Some(MainUser { index: current?, origin: Origin::Other });
    };
    if let Some(index) = only_one_of_kubeadms(users) {
        return Some(MainUser { index, origin: Origin::Kubeadm });
    }
    let origin = if users.len() > 1 {
        Origin::Other
    } else if kubeadm.reader.is_some() {
        // The component has no other way to log in.
        Origin::Kubeadm
    } else {
        Origin::RenamedAdministrator
    };
    Some(MainUser { index: current?, origin })
}

/// Of several users with kubeadm's subject, the others may be old ones that were meant to end.
/// kubeadm names its own after the certificate.
fn only_one_of_kubeadms(users: &[User]) -> Option<usize> {
    let candidates: Vec<usize> =
        (0..users.len()).filter(|index| users[*index].has_kubeadms_subject()).collect();
    if let [only] = candidates[..] {
        return Some(only);
    }
    candidates.into_iter().find(|index| users[*index].common_name() == Some(users[*index].name))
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
    use crate::control_plane::samples::kubeadm_leaf;

    const ADMIN: &str = "kubernetes-admin";

    /// Each user is its name and its common name. The first is the current one.
    fn main_of(file: Option<&str>, users: &[(&str, &str)]) -> (usize, Origin) {
        let subject = |(_, name): &(&str, &str)| Subject {
            common_name: Some((*name).to_owned()),
            organizations: vec!["system:masters".into()],
        };
        let subjects: Vec<Subject> = users.iter().map(subject).collect();
        let mut list = Vec::new();
        for (index, (name, _)) in users.iter().enumerate() {
            list.push(User { name, is_current: index == 0, subject: Some(&subjects[index]) });
        }
        let main = main_user(file.map(kubeadm_leaf), &list).unwrap();
        (main.index, main.origin)
    }

    #[test]
    fn the_administrator_is_found_behind_a_guest_who_is_current() {
        let file = Some("admin.conf");
        assert_eq!(main_of(file, &[("g", "guest"), ("a", ADMIN)]), (1, Origin::Kubeadm));
        assert_eq!(
            main_of(file, &[("g", "guest"), ("old", ADMIN), (ADMIN, ADMIN)]),
            (2, Origin::Kubeadm)
        );
        assert_eq!(
            main_of(file, &[("g", "guest"), ("a", ADMIN), ("b", ADMIN)]),
            (0, Origin::Other)
        );
    }

    #[test]
    fn an_only_user_under_another_name_is_a_components_own_and_may_be_the_installers() {
        assert_eq!(main_of(Some("scheduler.conf"), &[("s", "s")]), (0, Origin::Kubeadm));
        assert_eq!(main_of(Some("scheduler.conf"), &[("g", "g"), ("s", "s")]), (0, Origin::Other));
        assert_eq!(main_of(Some("admin.conf"), &[("a", "a")]), (0, Origin::RenamedAdministrator));
    }

    #[test]
    fn in_any_other_file_only_a_current_user_with_kubeadms_subject_is_kubeadms() {
        assert_eq!(main_of(None, &[("a", ADMIN)]), (0, Origin::Kubeadm));
        assert_eq!(main_of(None, &[("w", "webhook"), ("a", ADMIN)]), (0, Origin::Other));
    }
}
