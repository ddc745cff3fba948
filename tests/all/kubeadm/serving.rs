//! Kubelet's serving certificate, self-signed or from the cluster.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::{Certificates, Launch, Member, with_vpc};
use time::{Duration, OffsetDateTime};

const KUBELET_PORT: u16 = 10250;
const METRIC: &str = r#"nodekeeper_certificate_expiry_timestamp_seconds{certificate="serving"}"#;

fn age_and_see_it_exported(node: &Member, days: i64) {
    node.age(Certificates::KubeletServing, Duration::days(days));
    node.sh("systemctl restart kubelet; systemctl reload nodekeeper");
    let expiry = node.served_certificate(KUBELET_PORT).validity.not_after;
    assert_eq!((expiry - OffsetDateTime::now_utc()).whole_days(), days - 1);
    eventually("the metric gives the end of what kubelet serves", || {
        let metrics = node.get("/metrics").body;
        let value = metrics.lines().find_map(|line| line.strip_prefix(METRIC));
        let seconds = value.and_then(|value| value.trim().parse::<f64>().ok());
        let agrees = seconds == Some(expiry.unix_timestamp() as f64);
        if agrees { Ok(()) } else { Err(format!("{value:?}, and not {expiry}")) }
    });
}

/// The shipped user-data sets `renew_self_signed`.
fn see_an_expired_one_renewed_and_served(node: &Member) {
    let served = || node.served_certificate(KUBELET_PORT).validity.not_after;
    let configure = |toml: &str| {
        node.write("/etc/nodekeeper/config.d/99-serving.toml", toml);
        node.sh("systemctl restart nodekeeper");
    };
    let await_verified = |flags: &str| {
        let (address, name) = (node.address(), &node.name);
        let connect = format!(
            "openssl s_client -connect {address}:{KUBELET_PORT} {flags} -verify_hostname {name} \
             -CAfile /var/lib/kubelet/pki/kubelet.crt </dev/null 2>&1 || true"
        );
        eventually("kubelet serves a certificate that its file verifies", || {
            let said = node.try_sh(&connect)?;
            let is_verified = said.contains("Verification: OK") && said.contains("BEGIN CERT");
            if is_verified { Ok(()) } else { Err(said) }
        });
    };
    configure("certificate.renew_self_signed = false");
    node.age(Certificates::KubeletServing, -Duration::days(1));
    node.sh("systemctl restart kubelet");
    assert!(served() < OffsetDateTime::now_utc());

    // By itself, kubelet takes up the new file only for clients that send a name.
    configure("kubelet.restart = 'never'");
    await_verified(&format!("-servername {}", node.name));
    assert!(served() < OffsetDateTime::now_utc());

    configure("");
    await_verified("");
    assert_eq!((served() - OffsetDateTime::now_utc()).whole_days(), 364);
    assert_eq!(node.journal("nodekeeper").matches("serves its renewed certificate").count(), 1);
}

#[test]
fn the_end_of_the_certificate_that_kubelet_serves_is_exported_whoever_signed_it() {
    with_vpc(|vpc| {
        let node = vpc.init(Launch::control_plane());
        age_and_see_it_exported(&node, 200);

        // Kubelet goes on serving the old one to those who dial its address.
        let served = node.served_certificate(KUBELET_PORT);
        node.age(Certificates::KubeletServing, Duration::days(300));
        node.sh("systemctl restart nodekeeper");
        node.wait_for("kubelet", "ok", "up-to-date");
        assert_eq!(node.served_certificate(KUBELET_PORT), served);
        assert!(
            node.get("/metrics")
                .body
                .contains(&format!("{METRIC} {}", served.validity.not_after.unix_timestamp()))
        );

        see_an_expired_one_renewed_and_served(&node);

        node.sh("echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml
             systemctl restart kubelet");
        let pending = "get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving";
        let request = eventually("kubelet asks for a serving certificate", || {
            let names = node.api.kubectl(&format!("{pending} --output name"));
            if names.is_empty() { Err("not yet") } else { Ok(names) }
        });
        node.api.kubectl(&format!("certificate approve {request}"));
        node.certificate("/var/lib/kubelet/pki/kubelet-server-current.pem");
        age_and_see_it_exported(&node, 250);
    });
}
