//! TCP, proxies, TLS and time-outs: the layer that failed is the one that is named.

use std::net::TcpListener;

use nodekeeper_core::Reason;
use nodekeeper_sim::{Ca, Fault, Listen, Proxy};

use super::{Cloud, fails, fetch};

/// S3 and KMS behind TLS, and a bundle file that holds `trusted`.
fn private_cloud(ca: &Ca, trusted: &str) -> (Cloud, tempfile::NamedTempFile) {
    let bundle = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&bundle, trusted).unwrap();
    let mut cloud = Cloud::listening(Listen::default().tls(ca, &["s3.test"]));
    cloud.options.ca_bundle = Some(bundle.path().into());
    (cloud, bundle)
}

#[tokio::test]
async fn a_closed_port_is_a_tcp_failure_until_it_opens() {
    let cloud = Cloud::new();
    let aws = cloud.aws();
    cloud.imds.stop();
    fails(fetch(&aws).await, Reason::ImdsUnreachable, &["TCP", "refused"]);
    cloud.imds.restart();
    cloud.s3.stop();
    fails(fetch(&aws).await, Reason::ConnectFailed, &["TCP", "refused", "VPC endpoint"]);
    cloud.s3.restart();
    fetch(&aws).await.unwrap();
}

#[tokio::test]
async fn a_ca_bundle_is_read_again_until_it_is_right() {
    let ca = Ca::new("private");
    let (cloud, bundle) = private_cloud(&ca, "no certificate");
    let aws = cloud.aws();
    let path = bundle.path().to_str().unwrap();
    fails(fetch(&aws).await, Reason::PemInvalid, &[path]);
    std::fs::remove_file(path).unwrap();
    fails(fetch(&aws).await, Reason::FileUnreadable, &[path]);
    std::fs::write(path, Ca::new("other").cert_pem()).unwrap();
    fails(fetch(&aws).await, Reason::TlsFailed, &["trusted CA", "aws.ca_bundle"]);
    std::fs::write(path, format!("\u{feff}{}", ca.cert_pem().replace('\n', " \r\n  "))).unwrap();
    fetch(&aws).await.unwrap();
}

#[tokio::test]
async fn a_ca_bundle_may_be_files_joined_without_a_newline() {
    let (other, ca) = (Ca::new("other"), Ca::new("private"));
    let (cloud, _bundle) = private_cloud(&ca, &[other.cert_pem().trim(), ca.cert_pem()].concat());
    fetch(&cloud.aws()).await.unwrap();
}

#[tokio::test]
async fn a_plain_port_is_said_not_to_speak_tls() {
    let mut cloud = Cloud::new();
    cloud.options.s3 = format!("https://{}", cloud.s3.addr()).parse().ok();
    fails(fetch(&cloud.aws()).await, Reason::TlsFailed, &["does not speak TLS"]);
}

#[tokio::test]
async fn each_failure_of_a_proxy_is_its_own_and_hides_the_password() {
    let ca = Ca::new("private");
    let (mut secure, _bundle) = private_cloud(&ca, ca.cert_pem());
    secure.options.s3 = "https://s3.test".parse().ok();
    for (cloud, variable) in [(secure, "HTTPS_PROXY"), (Cloud::new(), "http_proxy")] {
        let proxy = Proxy::start(Listen::default());
        proxy.route("s3.test", cloud.s3.addr());
        let aws = cloud.aws_with(&[(variable, &format!("node:hunter%402@{}", proxy.addr()))]);
        let refused = async |words| {
            let problem = fails(fetch(&aws).await, Reason::ProxyFailed, &[words]);
            assert!(!problem.to_string().contains("hunter"), "{problem}");
        };
        proxy.stop();
        refused("TCP connection failed").await;
        proxy.restart();
        proxy.require_auth("node", "other");
        refused("HTTP 407").await;
        proxy.require_auth("node", "hunter@2");
        if variable == "HTTPS_PROXY" {
            proxy.inject(Fault::reply(403, "").once());
            refused("refused to open a tunnel").await;
        }
        fetch(&aws).await.unwrap();
        assert!(!proxy.targets().contains(&cloud.imds.addr().to_string()));
    }
}

#[tokio::test]
async fn silence_is_bounded_and_blamed_on_the_layer_that_kept_it() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let mute = mute.local_addr().unwrap().to_string();
    let (hung, mut filtered) = (Cloud::new(), Cloud::new());
    hung.s3.inject(Fault::Hang);
    filtered.options.s3 = format!("https://{mute}").parse().ok();
    let clients = [hung.aws(), filtered.aws(), filtered.aws_with(&[("HTTPS_PROXY", &mute)])];
    let (reply, handshake, tunnel) =
        tokio::join!(fetch(&clients[0]), fetch(&clients[1]), fetch(&clients[2]));
    fails(reply, Reason::RequestTimedOut, &["after 15s"]);
    fails(handshake, Reason::TlsFailed, &["handshake got no answer within 3s"]);
    fails(tunnel, Reason::ProxyFailed, &["tunnel gave no answer"]);
}
