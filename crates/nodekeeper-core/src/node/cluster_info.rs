//! Reads and edits the kubeconfig in the ConfigMap `kube-public/cluster-info`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::yaml;

/// The PEM that each of its clusters embeds. It has no context to choose one by, and a file that
/// it names is not on this node.
pub fn embedded_cas(kubeconfig: &str) -> Vec<Vec<u8>> {
    let Ok(document) = yaml::read(kubeconfig.as_bytes()) else { return Vec::new() };
    let Some(clusters) = document.value["clusters"].as_array() else { return Vec::new() };
    let mut found = Vec::new();
    for entry in clusters {
        if let Some(data) = entry["cluster"]["certificate-authority-data"].as_str()
            && let Ok(pem) = STANDARD.decode(data.replace(['\r', '\n'], ""))
        {
            found.push(pem);
        }
    }
    found
}

/// The same text, with `ca_pem` embedded for its first cluster. `None` if anything else would change.
pub fn with_embedded_ca(kubeconfig: &str, ca_pem: &[u8]) -> Option<String> {
    let mut document = yaml::read(kubeconfig.as_bytes()).ok()?.value;
    let field = document.pointer_mut("/clusters/0/cluster/certificate-authority-data")?;
    let data = STANDARD.encode(ca_pem);
    let edited = kubeconfig.replace(field.as_str()?, &data);
    *field = data.into();
    if yaml::read(edited.as_bytes()).ok()?.value == document { Some(edited) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_only_the_ca() {
        let text = "# ours\nclusters:\n- cluster:\n    certificate-authority-data: b2xk\n";
        assert_eq!(with_embedded_ca(text, b"new"), Some(text.replace("b2xk", "bmV3")));
        assert_eq!(with_embedded_ca(&format!("{text}kind: b2xk\n"), b"new"), None);
    }

    #[test]
    fn only_embedded_cas_are_read() {
        let kubeadms = "apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: cGVt\n    \
                        server: https://a:6443\n  name: \"\"\ncontexts: null\ncurrent-context: \"\"\n";
        assert_eq!(embedded_cas(kubeadms), [b"pem"]);
        for other in ["clusters: [{cluster: {certificate-authority: /ca.crt}}, 1]", "[1]", "{", ""]
        {
            assert!(embedded_cas(other).is_empty(), "{other}");
        }
    }
}
