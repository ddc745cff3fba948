//! Takes a dropped CA out of `kube-system/extension-apiserver-authentication`.
//!
//! The scheduler and aggregated API servers verify their clients by that ConfigMap, and API servers
//! only ever add to it. One that still trusts the CA adds it again, so the last node to drop it
//! has the last word.

use std::time::Duration;

use nodekeeper_core::control_plane::rotation::Keys;
use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki;
use nodekeeper_net::kube::{ClientCas, Written};

use super::attempts::Attempts;
use crate::node::control_plane::ControlPlaneFiles;
use crate::node::control_plane::clients::Administrator;
use crate::node::control_plane::shared_ca::keys_of;
use crate::runtime::{Context, Report};

const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const WARN_AFTER: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
pub struct DroppedCas(Option<Removal>);

struct Removal {
    keys: Keys,
    attempts: Attempts<Found>,
}

enum Found {
    Absent,
    /// It may have just been taken out, and may come back.
    Present,
}

impl DroppedCas {
    /// Forgets the state's dropped CAs once they stay away.
    pub fn run(&mut self, cx: &Context, files: &ControlPlaneFiles, state: &mut ControlPlaneState) {
        let earlier = self.0.take();
        let Some(own) = files.inventory.own_ca() else { return };
        let keys = &state.dropped_cas - &own.roles.trusted;
        if keys.is_empty() {
            return;
        }
        let mut removal =
            earlier.filter(|one| one.keys == keys).unwrap_or_else(|| Removal::of(keys));
        let pause = (removal.attempts.age() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        match removal.attempts.collect(pause) {
            Some(Found::Absent) => {
                state.dropped_cas = &state.dropped_cas - &removal.keys;
                return;
            }
            Some(Found::Present) => removal.attempts.note_obstacle(keeps_coming_back()),
            None => {}
        }
        removal.attempts.start_if_due(cx, || {
            let administrator = Administrator::read(cx.host, files, cx.counters);
            let keys = removal.keys.clone();
            async move { remove(administrator?, keys).await }
        });
        self.0 = Some(removal);
    }

    pub fn add_to(&self, report: &mut Report) {
        if let Some(removal) = &self.0 {
            removal.attempts.add_to(report, WARN_AFTER, still_trusted);
        }
    }
}

impl Removal {
    fn of(keys: Keys) -> Self {
        Self { keys, attempts: Attempts::begin() }
    }
}

async fn remove(administrator: Administrator, keys: Keys) -> Result<Found> {
    let (client, found) =
        administrator.ask(|client| async move { client.extension_client_cas().await }).await?;
    let Some(found) = found.filter(|found| !found.pem.is_empty()) else { return Ok(Found::Absent) };
    if keys_of(&pki::certificates(found.pem.as_bytes())?).is_disjoint(&keys) {
        return Ok(Found::Absent);
    }
    let pem = pki::with_cas(found.pem.as_bytes(), &[], &keys)?;
    let new = ClientCas { pem: text::decode_lossy(pem.expose()).into_owned(), ..found };
    if client.update_extension_client_cas(&new).await? == Written::Done {
        tracing::info!("took a dropped CA out of kube-system/extension-apiserver-authentication");
    }
    Ok(Found::Present)
}

fn still_trusted(why: Problem) -> Problem {
    let why = Problem { reason: Reason::DroppedCaStillTrusted, ..why };
    why.about("aggregated API servers may still trust a dropped CA")
}

fn keeps_coming_back() -> Problem {
    Problem::new(
        Reason::DroppedCaStillTrusted,
        "another API server keeps putting it back",
        "see which control-plane node has yet to drop it, with `nodekeeper nodes`",
    )
}
