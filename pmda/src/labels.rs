//! The labels of metrics and instances, which PCP takes as JSON.

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Labels<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<&'a str>,
}

impl Labels<'_> {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("labels are numbers and strings")
    }
}
