//! What the live API answers and the OpenAPI description of August 2026 lacks.

use serde_json::{Value, json};

pub(super) fn apply(mut document: Value) -> Value {
    let paths = &mut document["paths"];
    // Hetzner's changelog, 5 October 2026.
    paths["/load_balancers/{id}"]["delete"]["responses"]["201"] =
        paths["/load_balancers/{id}/actions/add_target"]["post"]["responses"]["201"].clone();
    let id = json!({"type": "integer"});
    paths["/load_balancers"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
        ["public_net"] = json!({"type": "object", "properties": {"ipv4": id, "ipv6": id}});
    allow_assignees(&mut paths["/primary_ips"]);
    allow_assignees(&mut paths["/primary_ips/{id}"]);
    // Recorded from the live API, for another project's action.
    for path in ["/actions", "/actions/{id}"] {
        paths[path]["get"]["responses"]["4xx"]["content"]["text/plain"] = json!({});
    }
    document
}

/// The same entry of the changelog lets a load balancer have a Primary IP.
fn allow_assignees(schema: &mut Value) {
    if let Some(kinds) = schema.pointer_mut("/properties/assignee_type/enum") {
        *kinds = json!(["server", "load_balancer", "unassigned"]);
    }
    schema.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()).for_each(allow_assignees);
}
