//! The units whose variables the gate knows, and so can add kubelet's flags to.

use super::Args;

/// The variables from which a unit's `ExecStart` takes kubelet's flags.
#[derive(Debug, PartialEq, Eq)]
pub struct UnitLayout {
    /// In the order of `ExecStart`.
    variables: &'static [&'static str],
    /// The one that our flags are added to.
    pub takes_our_flags: &'static str,
    /// The one that holds `--bootstrap-kubeconfig`.
    pub has_kubeconfig: &'static str,
}

const KUBEADM: UnitLayout = UnitLayout {
    variables: &[
        "KUBELET_KUBECONFIG_ARGS",
        "KUBELET_CONFIG_ARGS",
        "KUBELET_KUBEADM_ARGS",
        "KUBELET_EXTRA_ARGS",
    ],
    takes_our_flags: "KUBELET_CONFIG_ARGS",
    has_kubeconfig: "KUBELET_KUBECONFIG_ARGS",
};

const KUBESPRAY: UnitLayout = UnitLayout {
    variables: &["KUBELET_ADDRESS", "KUBELET_HOSTNAME", "KUBELET_ARGS", "KUBELET_CLOUDPROVIDER"],
    takes_our_flags: "KUBELET_ARGS",
    has_kubeconfig: "KUBELET_ARGS",
};

impl UnitLayout {
    /// The layout of the unit whose environment `variable` reads. An unknown unit is taken for
    /// kubeadm's, whose variables it ignores.
    pub fn of(variable: impl Fn(&str) -> String) -> &'static Self {
        // kubeadm's drop-in replaces the `ExecStart` of whatever unit it is added to.
        if !variable(KUBEADM.has_kubeconfig).is_empty() {
            return &KUBEADM;
        }
        // Many units have a KUBELET_ARGS, with flags of their own around it that are not seen here.
        let args = Args::split(&variable(KUBESPRAY.has_kubeconfig));
        if args.value("kubeconfig").is_some() && !variable("KUBELET_ADDRESS").is_empty() {
            return &KUBESPRAY;
        }
        &KUBEADM
    }

    /// The flags that the unit gives kubelet.
    pub fn args(&self, variable: impl Fn(&str) -> String) -> Args {
        let values: Vec<String> = self.variables.iter().map(|name| variable(name)).collect();
        Args::split(&values.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(environment: &[(&str, &str)]) -> &'static UnitLayout {
        UnitLayout::of(|name| {
            let found = environment.iter().find(|(known, _)| *known == name);
            found.map(|(_, value)| value.to_string()).unwrap_or_default()
        })
    }

    #[test]
    fn a_unit_is_kubesprays_only_with_its_variables_and_without_kubeadms_drop_in() {
        let args = ("KUBELET_ARGS", "--kubeconfig=/k");
        let address = ("KUBELET_ADDRESS", "--node-ip=10.0.0.5");
        let drop_in = ("KUBELET_KUBECONFIG_ARGS", "--kubeconfig=/k");
        assert_eq!(layout(&[args, address]), &KUBESPRAY);
        assert_eq!(layout(&[args, address, drop_in]), &KUBEADM);
        assert_eq!(layout(&[args]), &KUBEADM);
        assert_eq!(layout(&[("KUBELET_ARGS", "--v=2"), address]), &KUBEADM);
    }
}
