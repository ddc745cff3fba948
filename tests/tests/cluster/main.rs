//! The shipped binary against a real control plane, moto and the AWS CLI.

mod isolation;
