//! The `ringway` program.

fn main() -> std::process::ExitCode {
    ringway::main()
}
