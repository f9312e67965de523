fn main() -> std::process::ExitCode {
    trimtab_cli::main::<trimtab_provider_aws::Aws>()
}
