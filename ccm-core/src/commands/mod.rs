//! What a daemon's binary can do.

mod daemon;
mod findings;
mod plan;
mod query;
mod run;
mod status;
mod uninstall;

use std::{process::ExitCode, sync::Arc};

use daemon::Daemon;

use crate::{
    Fence, Mistakes, Provider, Standalone,
    api::{Clients, FIELD_MANAGER},
    cli::{self, Action, completions, reference},
    config::Uninstall,
    logging, output,
};

/// A daemon's whole `main`: reads the command line, and runs the controllers or a command.
pub fn main<P: Provider>() -> ExitCode {
    // kube and reqwest both take the process's provider, and panic without one.
    let _ = crate::tls::provider().install_default();
    // It outlives the last error, which is logged below.
    let mut log = logging::FlushGuard::default();
    // One thread is plenty for work that waits on the network, and keeps the process small.
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = executor.map_err(|error| error.to_string()).and_then(|executor| {
        let result = executor.block_on(dispatch::<P>(&mut log));
        executor.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        if tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{error}");
        } else {
            eprintln!("{}: {error}", P::NAME);
        }
        ExitCode::FAILURE
    })
}

fn print(text: &str) -> Result<ExitCode, String> {
    output::print(text).map(|()| ExitCode::SUCCESS)
}

fn help_or_error(error: &clap::Error) -> Result<ExitCode, String> {
    if error.use_stderr() {
        return Err(error.to_string());
    }
    output::printed(error.print()).map(|()| ExitCode::SUCCESS)
}

async fn dispatch<P: Provider>(log: &mut logging::FlushGuard) -> Result<ExitCode, String> {
    FIELD_MANAGER.get_or_init(|| P::NAME);
    let mut mistakes = Mistakes::default();
    let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    if let Some(page) = reference::page::<P>(&words) {
        return print(&page);
    }
    match cli::own_command::<P>(&words) {
        None => {}
        Some(Err(error)) => return help_or_error(&error),
        Some(Ok(flags)) if words[0] == completions::NAME => return print(&completions::script::<P>(&flags)),
        Some(Ok(flags)) => {
            logging::start_blocking(logging::Format::Text, logging::filter_for(0, false));
            let standalone = Standalone::new();
            return P::run_command(&words[0], &flags, &standalone).await.map(|()| standalone.exit_code());
        }
    }
    let inherited = words.first().is_some_and(|word| ["status", "plan"].contains(&word.as_str()));
    let inherited = inherited.then(cli::inherited::flags_of_daemon).flatten();
    // The command's own flags come last, and so override the daemon's.
    let words = inherited.iter().flatten().cloned().chain(words);
    let invocation = match cli::parse::<P>(words, std::env::var("RUST_LOG").ok().as_deref(), &mut mistakes) {
        Ok(invocation) => invocation,
        Err(error) => return help_or_error(&error),
    };
    let mut settings = invocation.settings;
    match invocation.action {
        None => *log = logging::start_queued(settings.log_format, settings.log_filter.clone())?,
        Some(_) => logging::start_blocking(settings.log_format, settings.log_filter.clone()),
    }

    let provider = P::configure(invocation.provider_flags, &settings, &mut mistakes);
    let profile = provider.as_ref().map(P::profile);
    if let Some(query) = invocation.action.as_ref().and_then(Action::query) {
        settings.source.context.clone_from(&query.context);
        let host_default = profile.as_ref().and_then(|profile| profile.kubeconfig.as_deref());
        if inherited.is_none() {
            settings.source.fall_back_to_kubectls(host_default).unwrap_or_else(|error| mistakes.add(error));
        }
    }
    // A host service may start before its kubeconfig exists; for the others, that is a mistake.
    let source = settings.source(profile.as_ref());
    let can_tell =
        profile.as_ref().map_or(!source.kubeconfigs.is_empty(), |profile| profile.kubeconfig.is_none());
    if can_tell && let Err(error) = Clients::new(source, None, Fence::new()).await {
        mistakes.add(error);
    }
    let (Some((provider, profile)), true) = (provider.zip(profile), mistakes.is_empty()) else {
        return Err(format!("cannot start: {mistakes}"));
    };
    if !settings.ignored.is_empty() {
        tracing::info!("ignored, since they have no meaning here: --{}", settings.ignored.join(", --"));
    }

    let daemon = Daemon { provider, profile, settings: Arc::new(settings), fence: Fence::new() };
    match invocation.action {
        None => run::run(&daemon).await.map(|()| ExitCode::SUCCESS),
        Some(Action::Status(query)) => status::status(&daemon, &query).await,
        Some(Action::Plan { query, unpaused }) => plan::plan(&daemon, &query, unpaused).await,
        Some(Action::Uninstall { delete_load_balancers, remove_finalizers, yes }) => {
            let mode = match (delete_load_balancers, remove_finalizers) {
                (true, _) => Uninstall::DeleteLoadBalancers,
                (false, true) => Uninstall::RemoveFinalizers,
                (false, false) => Uninstall::HandOver,
            };
            uninstall::uninstall(&daemon, mode, yes).await.map(|()| ExitCode::SUCCESS)
        }
    }
}
