//! Instance identity: the approver and the agent against a real API server, with stand-ins for AWS.

mod agent;
mod commands;
mod load;
mod refusals;
mod relay;

const APPROVED: &str = "Approved InstanceVerified";
