fn main() -> std::process::ExitCode {
    shardfeed_cli::run(std::env::args_os().collect()).into()
}
