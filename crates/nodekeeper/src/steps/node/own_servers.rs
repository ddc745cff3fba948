//! Looks at a control-plane node's own etcd member and API server whenever that is due.

use std::time::{Duration, Instant};

use nodekeeper_core::node::own_servers::{OwnServers, SeenWell, ServerWatch};

use super::login::Login;
use crate::host::Record;
use crate::node::control_plane::own_servers::ServerProbe;
use crate::runtime::Context;

/// As long as `doctor` gives them.
const TIMEOUT: Duration = Duration::from_secs(8);

/// For a node that is not in the cluster. It may run other components when it has joined again.
pub fn forget(cx: &Context) {
    let _ = cx.host.files.remove(&SeenWell::path());
}

pub fn look_if_due(watch: &mut ServerWatch, cx: &Context, login: &Login) {
    // The reading of the Lease says why there is no cluster to ask.
    let (Ok(cluster), Some(instance)) = (&login.cluster, cx.facts.instance_id()) else {
        *watch = ServerWatch::default();
        return;
    };
    if !watch.is_due(Instant::now()) {
        return;
    }
    let saved: Option<SeenWell> = cx.host.state.load_own(instance);
    let probe = ServerProbe {
        host: cx.host,
        config: &cx.config,
        cluster,
        auth: &login.auth,
        seen_well: saved.as_ref(),
        counters: cx.counters,
        deadline: (Instant::now() + TIMEOUT).into(),
    };
    let look = cx.block_on(probe.look());
    let seen = look.as_ref().ok().and_then(Option::as_ref).and_then(OwnServers::seen_well);
    if let Some(seen) = seen
        && Some(&seen) != saved.as_ref()
    {
        // Without it a later fault is still named, though less exactly.
        let _ = cx.host.state.save(instance, &seen);
    }
    watch.record(look, Instant::now());
}
