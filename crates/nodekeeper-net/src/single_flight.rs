//! A cached value that one caller fetches while the others wait for the same outcome.

use std::time::Instant;

use nodekeeper_core::{Problem, Result};
use tokio::sync::Mutex;

pub(crate) struct SingleFlight<T>(Mutex<State<T>>);

struct State<T> {
    value: Option<T>,
    /// When the last fetch ended, and how it failed if it did.
    last: Option<(Instant, Option<Problem>)>,
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Mutex::new(State { value: None, last: None }))
    }
}

impl<T: Clone> SingleFlight<T> {
    /// The cached value if it is `fresh`, else what `fetch` makes of the previous one. A failure
    /// is shared only with callers that were already waiting, so ten of them cost one time-out
    /// and the next attempt starts anew.
    pub async fn get<F: Future<Output = Result<T>>>(
        &self,
        fresh: impl FnOnce(&T) -> bool,
        fetch: impl FnOnce(Option<T>) -> F,
    ) -> Result<T> {
        let asked = Instant::now();
        let mut state = self.0.lock().await;
        let awaited = state.last.as_ref().filter(|(ended, _)| *ended > asked);
        match (awaited, &state.value) {
            (Some((_, Some(problem))), _) => return Err(problem.clone()),
            (Some((_, None)), Some(value)) => return Ok(value.clone()),
            (None, Some(value)) if fresh(value) => return Ok(value.clone()),
            _ => {}
        }
        let outcome = fetch(state.value.clone()).await;
        state.last = Some((Instant::now(), outcome.as_ref().err().cloned()));
        if let Ok(value) = &outcome {
            state.value = Some(value.clone());
        }
        outcome
    }
}
