//! What the live API answers and the OpenAPI description of August 2026 lacks.

use serde_json::{Value, json};

pub(super) fn apply(mut document: Value) -> Value {
    let paths = &mut document["paths"];
    // Hetzner's changelog, 5 October 2026.
    paths["/load_balancers/{id}"]["delete"]["responses"]["201"] =
        paths["/load_balancers/{id}/actions/add_target"]["post"]["responses"]["201"].clone();
    // Recorded from the live API, for another project's action.
    for path in ["/actions", "/actions/{id}"] {
        paths[path]["get"]["responses"]["4xx"]["content"]["text/plain"] = json!({});
    }
    document
}
