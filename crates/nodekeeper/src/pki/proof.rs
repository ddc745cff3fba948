//! This instance's proof of identity, for one certificate request.

use nodekeeper_core::Result;
use nodekeeper_core::config::Config;
use nodekeeper_core::instance_identity::proof::{Proof, binding_input};
use nodekeeper_net::aws::Aws;

use crate::node::recovery::no_recovery;

/// `request` is its DER.
pub async fn prove(config: &Config, aws: Option<&Aws>, request: &[u8]) -> Result<Proof> {
    let settings = config.certificate.instance_identity.as_ref().zip(config.cluster.name.as_ref());
    let ((identity, cluster), aws) = settings.zip(aws).ok_or_else(no_recovery)?;
    aws.prove(identity.sign_as, &binding_input(cluster, request)).await
}
