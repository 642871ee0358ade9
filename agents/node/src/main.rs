use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let invoked_as = arguments.next().unwrap_or_default();
    let executable = std::env::current_exe().map_or(invoked_as, Into::into);
    topcluster_node::main(arguments, vec![executable])
}
