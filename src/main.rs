//! The `syncer` command.

/// With the system's allocator, a third of the CPU time goes to allocating JSON trees.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    syncer::run()
}
