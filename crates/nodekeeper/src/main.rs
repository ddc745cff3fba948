//! The `nodekeeper` command.

fn main() -> std::process::ExitCode {
    nodekeeper::main()
}
