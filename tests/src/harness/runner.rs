//! The black-box binary's `main`: async tests on libtest-mimic.

use std::process::ExitCode;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};

use super::wait::unless_stuck;
use super::{LeftOut, Sandbox, programs, switched_on};

/// The tests of one module, as [`suite!`](crate::suite) lists them.
pub type Suite = Vec<Trial>;

/// Lists tests of the form `async fn name(sandbox: Sandbox) -> anyhow::Result<()>`.
///
/// Each is named after its module and function, as in `hcloud::nodes::labels_follow_a_resize`.
#[macro_export]
macro_rules! suite {
    ($($test:ident),* $(,)?) => {
        vec![$($crate::harness::trial(concat!(module_path!(), "::", stringify!($test)), $test)),*]
    };
}

/// One test. `path` starts with the name of the crate, which is left out of the test's name.
pub fn trial(path: &str, test: impl AsyncFnOnce(Sandbox) -> Result<()> + Send + 'static) -> Trial {
    let name = path.split_once("::").map_or(path, |(_, name)| name);
    Trial::ignorable_test(name, move || {
        let outcome = Sandbox::run(async |sandbox| unless_stuck(test(sandbox)).await);
        match outcome.map_err(anyhow::Error::downcast::<LeftOut>) {
            Ok(()) => Ok(Completion::Completed),
            Err(Ok(reason)) if switched_on("CCM_TEST_STRICT") => {
                Err(format!("cannot run, and CCM_TEST_STRICT is set: {reason}").into())
            }
            Err(Ok(reason)) => Ok(Completion::ignored_with(reason)),
            Err(Err(error)) => Err(format!("{error:#}").into()),
        }
    })
}

/// Runs the tests that the command line selects.
pub fn run_suites(suites: impl IntoIterator<Item = Suite>) -> ExitCode {
    let mut args = Arguments::from_args();
    // Tests mostly wait, so a few run at once on any machine; each has a control plane of 300 MiB.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    args.test_threads.get_or_insert(cores.clamp(6, 8));

    let tests: Vec<_> = suites.into_iter().flatten().collect();
    let any_runs = !args.list && tests.iter().any(|test| !args.is_filtered_out(test));
    if any_runs
        && let Err(error) = programs::prepare()
        && !error.is::<LeftOut>()
    {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    libtest_mimic::run(&args, tests).exit_code()
}
