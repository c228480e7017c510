//! The command line. Exit status: 0 done, 1 failed, 2 wrong usage.

mod audit;
mod backup;
mod check;
mod demo;
mod flags;
mod hotkeys;
mod import;
mod logging;
mod node;
mod remote;
mod repair;
mod restore;
mod serve;
mod state;
mod table;
mod top;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

/// How a subcommand ended. An error is printed as it is, so it must name the cause and the fix.
type Result<T = (), E = Box<dyn Error>> = std::result::Result<T, E>;

const EXAMPLES: &str = "\
Examples:
  ringway demo --traffic                   Try it, on Redis nodes of its own
  ringway serve --node a=10.0.0.1:6379 --node b=10.0.0.2:6379
  ringway serve --config ringway.yaml
  ringway top                              Watch a running proxy
  ringway node add 10.0.0.3:6379 --name c  Grow it, with no downtime

Exit status: 0 done, 1 failed, 2 wrong usage.";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(ringway completions bash)
  ringway completions fish > ~/.config/fish/completions/ringway.fish";

#[derive(Parser)]
#[command(name = "ringway", version, about, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve(serve::Arguments),
    /// Run the proxy over Redis nodes of its own, which stop when it does
    Demo(demo::Arguments),
    /// Validate a configuration file and probe its nodes
    Check(check::Arguments),
    /// List the nodes, and add, remove or change them with their data
    Node(node::Arguments),
    /// Move stray keys to the nodes that own them
    Repair(repair::Arguments),
    /// Write the whole fleet, as it is at one instant, to a file
    Backup(backup::Arguments),
    /// Load a backup into an empty fleet
    Restore(restore::Arguments),
    /// List the work that is slow on several nodes, and make the groups that speed it up
    Audit(audit::Arguments),
    /// Print the hottest keys
    Hotkeys(hotkeys::Arguments),
    /// Watch the hottest keys and the nodes, live
    Top(top::Arguments),
    /// Move the stored topology into etcd
    #[command(subcommand)]
    State(state::Action),
    /// Convert another proxy's configuration
    #[command(subcommand)]
    Import(import::Source),
    /// Print a completion script for a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: Shell },
}

/// Runs the program with the arguments of this process.
pub fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::report_failure(&*error);
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(arguments) => serve::run(arguments).await,
            Command::Demo(arguments) => demo::run(arguments).await,
            Command::Check(arguments) => check::run(arguments).await,
            Command::Node(arguments) => node::run(arguments).await,
            Command::Repair(arguments) => repair::run(arguments).await,
            Command::Backup(arguments) => backup::run(arguments).await,
            Command::Restore(arguments) => restore::run(arguments).await,
            Command::Audit(arguments) => audit::run(arguments).await,
            Command::Hotkeys(arguments) => hotkeys::run(arguments).await,
            Command::Top(arguments) => top::run(arguments).await,
            Command::State(action) => state::run(action).await,
            Command::Import(source) => import::run(source),
            Command::Completions { shell } => completions(shell),
        }
    });
    // A name lookup cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    outcome
}

fn completions(shell: Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "ringway", &mut script);
    print(&String::from_utf8(script)?)
}

/// Writes to standard output. Unlike `print!`, it takes no offence at a reader that has seen enough, such as `head`.
fn print(text: &str) -> Result {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
fn note(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_of_the_command_line_is_consistent() {
        Arguments::command().debug_assert();
    }
}
