//! What EC2 says of a VPC's subnets and network interfaces.

use std::net::IpAddr;

use crate::identity::InstanceId;

/// A block of addresses, such as `10.0.0.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr {
    base: IpAddr,
    length: u32,
}

impl Cidr {
    /// An address with no length is a block of one.
    pub fn parse(text: &str) -> Option<Self> {
        let Some((base, length)) = text.split_once('/') else {
            let base = text.parse().ok()?;
            return Some(Self { base, length: width(base) });
        };
        let cidr = Self { base: base.parse().ok()?, length: length.parse().ok()? };
        if cidr.length <= width(cidr.base) { Some(cidr) } else { None }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        if width(address) != width(self.base) {
            return false;
        }
        let differing = bits(address) ^ bits(self.base);
        differing.checked_shr(width(address) - self.length).unwrap_or(0) == 0
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub id: String,
    /// An account's ID.
    pub owner: String,
    pub blocks: Vec<Cidr>,
}

impl Subnet {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.blocks.iter().any(|block| block.contains(address))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub id: String,
    /// An account's ID.
    pub owner: String,
    /// The instance that it is attached to. A subnet's owner may not be shown another account's.
    pub instance: Option<InstanceId>,
    /// Its private addresses and delegated prefixes, of both families.
    pub addresses: Vec<Cidr>,
}

impl Interface {
    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|block| block.contains(address))
    }
}
