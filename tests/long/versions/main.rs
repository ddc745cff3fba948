//! The release checks of this version beside the last release's real programs.

mod going_back;
mod mixed;

use std::path::PathBuf;

use nodekeeper_tests::lab::previous_release;

fn old_agent() -> PathBuf {
    previous_release("nodekeeper")
}

fn old_approver() -> PathBuf {
    previous_release("nodekeeper-approver")
}
