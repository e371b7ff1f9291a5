//! `status` for people.

use std::fmt;

use anstyle::Style;

use super::overview::{Backend, Condition, Overview, Port, ServiceStatus};
use crate::{
    output::{BAD, GOOD, PLAIN, table},
    service::{HEALTHY, Leftover, Price},
    text::printable,
};

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut paragraphs = Vec::new();
        let header = ["SERVICE", "ADDRESS", "ID", "NAME", "TYPE", "MONTHLY", "PORTS (HEALTHY)", "STATUS"];
        paragraphs.push(match &Vec::from_iter(self.services.iter().map(ServiceStatus::row))[..] {
            [] => "No Service of type LoadBalancer is ours to serve.\n".to_owned(),
            rows => table(header, rows),
        });
        let ports = self.services.iter().flat_map(|service| &service.ports);
        let backends: Vec<_> = ports.flat_map(|port| port.backends.iter().map(|it| it.row(port))).collect();
        if !backends.is_empty() {
            paragraphs.push(table(["PORT", "BACKEND", "STATE"], &backends));
        }
        paragraphs.extend(self.services.iter().filter_map(ServiceStatus::explanation));
        if !self.leftovers.is_empty() {
            let rows: Vec<_> = self.leftovers.iter().map(leftover_row).collect();
            paragraphs.push(table(["LEFTOVER", "ID", "NAME", "MONTHLY", "WHY"], &rows));
        }
        let mut footer = String::new();
        if let Some(total) = &self.monthly_price {
            let wasted = Price::sum(self.leftovers.iter().flat_map(|it| &it.monthly_price));
            let wasted = wasted.map(|price| format!(", of which leftovers {price}")).unwrap_or_default();
            footer += &(printable(&format!("Monthly, before VAT and traffic: {total}{wasted}")) + "\n");
        }
        footer.extend(self.cluster_id.iter().map(|id| format!("Cluster ID: {}\n", printable(id))));
        footer.extend(self.warnings.iter().map(|warning| format!("{BAD}warning:{BAD:#} {warning}\n")));
        paragraphs.extend(Some(footer).filter(|footer| !footer.is_empty()));
        f.write_str(&paragraphs.join("\n"))
    }
}

fn price(price: Option<&Price>) -> String {
    price.map(Price::to_string).unwrap_or_default()
}

fn leftover_row(it: &Leftover) -> ([String; 5], Style) {
    let why = if it.kept { format!("kept: {}", it.why) } else { it.why.clone() };
    let cells = [it.kind.into(), it.id.clone(), it.name.clone(), price(it.monthly_price.as_ref()), why];
    (cells, if it.kept { PLAIN } else { BAD })
}

impl ServiceStatus {
    fn row(&self) -> ([String; 8], Style) {
        let complaints: Vec<_> = self.conditions.iter().filter_map(Condition::complaint).collect();
        let status = match &complaints[..] {
            [] if self.conditions.iter().any(|condition| condition.is_true(HEALTHY)) => "Healthy".to_owned(),
            [] => "Ready".to_owned(),
            complaints => complaints.join(","),
        };
        let balancer = self.load_balancer.as_ref();
        let cells = [
            format!("{}/{}", self.namespace, self.name),
            match &self.addresses[..] {
                [] => "<none>".to_owned(),
                [first, second, _, ..] => format!("{first},{second},+{}", self.addresses.len() - 2),
                few => few.join(","),
            },
            balancer.and_then(|it| it.id.clone()).unwrap_or_default(),
            balancer.map(|it| it.name.clone()).unwrap_or_default(),
            balancer.map(|it| it.type_.clone()).unwrap_or_default(),
            price(balancer.and_then(|it| it.monthly_price.as_ref())),
            Vec::from_iter(self.ports.iter().map(Port::to_string)).join(", "),
            status,
        ];
        (cells, if self.well { GOOD } else { BAD })
    }

    /// The conditions that are not well, and the health of a Service of which only some backends fail.
    fn explanation(&self) -> Option<String> {
        let has_failing_backend = self.ports.iter().any(|port| port.has_failing_backend);
        let is_notable =
            |it: &&Condition| it.complaint().is_some() || (it.type_ == HEALTHY && has_failing_backend);
        let line = |Condition { type_, status, reason, message }: &Condition| {
            format!("  {}\n", printable(&format!("{type_}={status} ({reason}): {message}")))
        };
        let lines: String = self.conditions.iter().filter(is_notable).map(line).collect();
        (!lines.is_empty()).then(|| format!("{}/{}\n{lines}", self.namespace, self.name))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.healthy, self.total) {
            (_, None) => f.write_str(&self.port),
            (None, Some(total)) => write!(f, "{} (?/{total})", self.port),
            (Some(healthy), Some(total)) => write!(f, "{} ({healthy}/{total})", self.port),
        }
    }
}

impl Backend {
    fn row(&self, port: &Port) -> ([String; 3], Style) {
        let style = match self.healthy {
            Some(true) => GOOD,
            Some(false) if port.has_failing_backend || port.healthy == Some(0) => BAD,
            _ => PLAIN,
        };
        ([port.port.clone(), self.name.clone(), self.state.clone()], style)
    }
}
