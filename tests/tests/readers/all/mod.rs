//! The tests that need root, other software or a long wait: `tests/run --all`.

mod chains;
mod forms;
mod judges;
mod keys;
mod kubeconfig;
mod kubelet;
mod pem;
mod servers;

use nodekeeper_tests::lab::{self, Need};

fn isolated(test: impl FnOnce()) {
    lab::isolated(&[Need::Kubernetes, Need::Program("openssl")], test);
}

/// Compares on every form, and then fails with all that differed. `compare` returns whether the
/// real reader took the form: a list of which it takes none, or all, would prove little.
fn compare_all<T>(forms: Vec<(String, T)>, mut compare: impl FnMut(T) -> Result<bool, String>) {
    let (mut differences, mut verdicts) = (Vec::new(), Vec::new());
    for (name, form) in forms {
        match compare(form) {
            Ok(is_taken) => verdicts.push((name, is_taken)),
            Err(difference) => differences.push(format!("{name}: {difference}")),
        }
    }
    println!("{verdicts:?}");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    for wanted in [true, false] {
        assert!(verdicts.iter().any(|(_, is_taken)| *is_taken == wanted), "{verdicts:?}");
    }
}

fn ensure(holds: bool, otherwise: impl Into<String>) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}
