//! The agent in VPCs of every kind. Each VPC is a network namespace with no way out, where dnsmasq
//! is the only resolver and the stand-ins answer over TLS to AWS's real host names.

mod endpoints;
mod imds;
mod layers;
mod outages;
mod proxies;
mod vpc;
