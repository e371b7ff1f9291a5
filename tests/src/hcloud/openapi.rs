//! Checks the Cloud API's traffic against Hetzner's OpenAPI description.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use jsonschema::Validator;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::log::Request;
use super::overlay;
use super::reply::Reply;

const VARIABLE: &str = "HCLOUD_OPENAPI";

pub(super) struct Description {
    document: Value,
    /// By the address of the schema in `document`. Compiled on first use, since few are ever needed.
    validators: Mutex<HashMap<usize, Arc<Validator>>>,
}

impl Description {
    pub(super) fn new(document: Value) -> Self {
        Self { document, validators: Mutex::default() }
    }

    /// The description that the environment names, read once.
    pub(super) fn from_env() -> Result<Option<&'static Self>> {
        static LOADED: LazyLock<Result<Option<Description>>> = LazyLock::new(|| {
            let Some(path) = std::env::var_os(VARIABLE) else { return Ok(None) };
            let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
            let document = read().with_context(|| format!("{VARIABLE}={}", path.display()))?;
            Ok(Some(Description::new(overlay::apply(document))))
        });
        LOADED.as_ref().map(Option::as_ref).map_err(|error| anyhow!("{error:#}"))
    }

    pub(super) fn check_request(&self, request: &Request) -> Vec<String> {
        let Some(operation) = self.operation(request) else {
            return vec![format!("{} {} is not described", request.method, request.path)];
        };
        let parameters = operation["parameters"].as_array().map(Vec::as_slice).unwrap_or_default();
        let in_query = || parameters.iter().filter(|parameter| parameter["in"] == "query");
        let mut problems = Vec::new();
        for (name, text) in &request.query {
            match in_query().find(|parameter| parameter["name"] == **name) {
                Some(parameter) => problems.extend(self.check_parameter(&parameter["schema"], text)),
                None => problems.push(format!("unknown parameter {name}")),
            }
        }
        let required = in_query().filter(|it| it["required"] == true).filter_map(|it| it["name"].as_str());
        problems.extend(
            required.filter(|name| request.parameter(name).is_none()).map(|it| format!("{it} is missing")),
        );

        match (json_schema(&operation["requestBody"]), serde_json::from_str::<Value>(&request.body)) {
            (Some(schema), Ok(body)) => {
                problems.extend(self.check(schema, &body));
                unknown_fields(&[schema], &body, &mut problems);
            }
            (Some(_), Err(error)) => problems.push(format!("the body is no JSON: {error}")),
            (None, Ok(body)) if body != Value::Object(Map::new()) => {
                problems.push("takes no body".to_owned())
            }
            (None, _) => {}
        }
        problems
            .into_iter()
            .map(|problem| format!("{} {}: {problem}", request.method, request.path))
            .collect()
    }

    pub(super) fn check_reply(&self, request: &Request, reply: &Reply) -> Vec<String> {
        let Some(responses) = self.operation(request).map(|operation| &operation["responses"]) else {
            return Vec::new();
        };
        let status = reply.status;
        let response =
            responses.get(status.to_string()).or_else(|| responses.get(format!("{}xx", status / 100)));
        let may_be_text = response.is_some_and(|it| it["content"].get("text/plain").is_some());
        let problems = match (response.map(json_schema), &reply.body) {
            (_, Some(Value::String(_))) if may_be_text => Vec::new(),
            (Some(Some(schema)), Some(body)) => self.check(schema, body),
            (Some(None), None) => Vec::new(),
            _ => vec!["no such reply is described".to_owned()],
        };
        let name = |problem| format!("reply {status} to {} {}: {problem}", request.method, request.path);
        problems.into_iter().map(name).collect()
    }

    fn operation(&self, request: &Request) -> Option<&Value> {
        let is_id = |segment: &str| segment.parse::<u64>().is_ok();
        let template: Vec<_> =
            request.path.split('/').map(|it| if is_id(it) { "{id}" } else { it }).collect();
        self.document["paths"][template.join("/")].get(request.method.as_str().to_lowercase())
    }

    fn check_parameter(&self, schema: &Value, text: &str) -> Vec<String> {
        let schema = schema.get("items").unwrap_or(schema);
        let number = text.parse::<i64>().ok().filter(|_| schema["type"] == "integer");
        self.check(schema, &number.map_or_else(|| text.into(), Value::from))
    }

    fn check(&self, schema: &Value, instance: &Value) -> Vec<String> {
        let compile =
            || Arc::new(jsonschema::draft202012::new(schema).expect("the description holds valid schemas"));
        let key = std::ptr::from_ref(schema).addr();
        let validator = Arc::clone(self.validators.lock().entry(key).or_insert_with(compile));
        if validator.is_valid(instance) {
            return Vec::new();
        }
        validator
            .iter_errors(instance)
            .map(|error| format!("at '{}': {error}", error.instance_path()))
            .collect()
    }
}

fn json_schema(holder: &Value) -> Option<&Value> {
    holder["content"]["application/json"].get("schema")
}

/// The schemas allow fields that they do not name, so a misspelt one would pass and have no effect.
fn unknown_fields(schemas: &[&Value], instance: &Value, problems: &mut Vec<String>) {
    let mut all = schemas.to_vec();
    let mut index = 0;
    while let Some(&schema) = all.get(index) {
        all.extend(["allOf", "oneOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()).flatten());
        index += 1;
    }
    match instance {
        Value::Array(items) => {
            let inner: Vec<_> = all.iter().filter_map(|schema| schema.get("items")).collect();
            items.iter().for_each(|item| unknown_fields(&inner, item, problems));
        }
        Value::Object(fields) if all.iter().any(|schema| schema.get("properties").is_some()) => {
            for (name, value) in fields {
                let inner: Vec<_> = all.iter().filter_map(|schema| schema["properties"].get(name)).collect();
                if inner.is_empty() {
                    problems.push(format!("unknown field {name}"));
                }
                unknown_fields(&inner, value, problems);
            }
        }
        _ => {}
    }
}
