//! Runs the binary under a scratch root against the stand-ins.
