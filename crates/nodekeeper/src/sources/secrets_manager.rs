//! A secret in Secrets Manager, as a source. It has no conditional read.

use std::path::Path;

use futures_util::future::BoxFuture;
use nodekeeper_core::Result;
use nodekeeper_core::config::{SecretPin, StoreName};
use nodekeeper_net::aws::Aws;

use super::fetcher::{Answer, Fetcher, Item};

pub struct SecretFetcher {
    pub aws: Aws,
    pub name: StoreName,
    pub pin: Option<SecretPin>,
}

impl Fetcher for SecretFetcher {
    fn single(&self) -> BoxFuture<'_, Result<Item>> {
        Box::pin(async { Ok(Item { id: self.name.as_str().into(), version: None, size: None }) })
    }

    /// The configuration allows no set of secrets.
    fn list<'a>(&'a self, _dir: &'a Path) -> BoxFuture<'a, Result<Vec<(String, Item)>>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn get<'a>(&'a self, _: &'a Item, _known: Option<&'a str>) -> BoxFuture<'a, Result<Answer>> {
        let secret = self.aws.secret(&self.name, self.pin.as_ref());
        Box::pin(async { Ok(Answer::Content { stored: secret.await?, version: None }) })
    }

    fn describe(&self, item: &Item) -> String {
        format!("secretsmanager://{}", item.id)
    }
}
