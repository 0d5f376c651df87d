//! A fault in an `ecs.config` names the file.

#![no_main]

use std::sync::LazyLock;

use stowline_agent::Config;

static DEFAULTS: LazyLock<Config> = LazyLock::new(|| Config::new(String::new(), "data".into()));

libfuzzer_sys::fuzz_target!(|text: &str| {
    let remarks =
        DEFAULTS.clone().apply_ecs_config("ecs.config", text).unwrap_or_else(|error| vec![error.to_string()]);
    assert!(remarks.iter().all(|remark| remark.contains("ecs.config")), "{remarks:?}");
});
