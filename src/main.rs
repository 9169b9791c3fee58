//! The `syncer` command.

fn main() -> std::process::ExitCode {
    syncer::run()
}
