//! What every demo shares: numbered steps, tables, and the ending.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::Result;
use ccm_tests::harness::{Cluster, Daemon, Sandbox, programs};
use console::style;
use indicatif::ProgressBar;
use k8s_openapi::api::core::v1::Event;

const INDENT: &str = "   ";

pub(crate) struct Stage {
    pub(crate) sandbox: Sandbox,
    keep: bool,
    steps: u32,
}

impl Stage {
    pub(crate) fn new(sandbox: Sandbox, keep: bool) -> Self {
        Self { sandbox, keep, steps: 0 }
    }

    /// Begins the next step.
    pub(crate) fn step(&mut self, title: &str) {
        self.steps += 1;
        println!("\n{}", style(format!("{}. {title}", self.steps)).bold());
    }

    pub(crate) fn say(&self, text: impl Display) {
        text.to_string().lines().for_each(|line| println!("{INDENT}{line}"));
    }

    /// Shows a spinner until `work` is done, then `outcome` with the time it took.
    pub(crate) async fn until<T>(&self, outcome: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let spinner = ProgressBar::new_spinner().with_message("waiting");
        spinner.enable_steady_tick(Duration::from_millis(100));
        let start = Instant::now();
        let done = work.await;
        spinner.finish_and_clear();
        let value = done?;
        let took = style(format!("({:.1} s)", start.elapsed().as_secs_f32())).dim();
        self.say(format_args!("{} {outcome} {took}", style("✓").green()));
        Ok(value)
    }

    pub(crate) fn table<const N: usize>(
        &self,
        heading: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for (number, row) in rows.iter().enumerate() {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}   ", width(column)));
            let line = style(cells.collect::<String>().trim_end().to_owned());
            self.say(if number == 0 { line.dim() } else { line });
        }
    }

    pub(crate) fn event(&self, event: &Event) {
        let [kind, reason, object, message] =
            [&event.type_, &event.reason, &event.involved_object.name, &event.message]
                .map(|field| field.as_deref().unwrap_or_default());
        self.say(format_args!("{} on {object}: {message}", style(format!("{kind} {reason}")).yellow()));
    }

    /// With `--keep`, says how to look around and waits for Ctrl-C. Then stops the daemon.
    pub(crate) async fn finish(self, cluster: &Cluster, daemon: &Daemon) -> Result<()> {
        if self.keep {
            let kubectl = programs::installed("kubectl").unwrap_or("kubectl".into());
            println!("\n{}", style("Everything keeps running until Ctrl-C. In another terminal:").bold());
            self.say(format_args!("export KUBECONFIG={}", cluster.admin_kubeconfig().display()));
            self.say(format_args!("{} get nodes,services,events --all-namespaces", kubectl.display()));
            self.say(format_args!("curl http://{}/metrics", daemon.address()));
            self.say(format_args!("tail -f {}", daemon.log_path().display()));
            tokio::signal::ctrl_c().await?;
        } else {
            println!("\nDone. Add --keep to leave it all running and look around with kubectl.");
        }
        daemon.terminate().await?.with_code(0)?;
        Ok(())
    }
}
