//! Reads the kubeconfig in the ConfigMap `kube-public/cluster-info`.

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

#[cfg(test)]
mod tests {
    use super::*;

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
