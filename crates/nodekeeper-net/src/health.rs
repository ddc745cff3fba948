//! What a health check that got no reply says about the server.

use std::time::Duration;

use nodekeeper_core::control_plane::turns::Health;
use nodekeeper_core::{Problem, Reason};

use crate::limits;

/// Silence counts against the server. A handshake that fails at once may be our own fault.
pub(crate) fn without_reply(why: Problem, waited: Duration) -> Health {
    let is_silence = match why.reason {
        Reason::ConnectFailed | Reason::RequestTimedOut => true,
        // An etcd that starts without a quorum takes connections, and leaves them unanswered.
        Reason::TlsFailed => waited >= limits::CONNECT_TIMEOUT,
        _ => false,
    };
    if is_silence { Health::Down(why.message) } else { Health::Unchecked(why.message) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_handshake_is_not_taken_for_silence() {
        let health = |reason, waited| without_reply(Problem::new(reason, "why", ""), waited);
        let down = Health::Down("why".into());
        assert_eq!(health(Reason::ConnectFailed, Duration::ZERO), down);
        assert_eq!(health(Reason::TlsFailed, limits::CONNECT_TIMEOUT), down);
        assert_eq!(health(Reason::TlsFailed, Duration::ZERO), Health::Unchecked("why".into()));
    }
}
