//! Account settings. A principal of `None` is the account's default.

use std::sync::Arc;

use stowline_model::record::RecordKey;
use stowline_model::spec::TaskSpec;

use crate::Control;

impl Control {
    pub fn setting(&self, principal: Option<&str>, name: &str) -> Option<&str> {
        self.settings.get(&(principal.map(str::to_owned), name.to_owned())).map(String::as_str)
    }

    /// Gives `awslogs` containers that name no `mode` the account's default, if that is `blocking`.
    pub(crate) fn with_default_log_mode(&self, mut spec: Arc<TaskSpec>) -> Arc<TaskSpec> {
        // The root's own value sorts after the account's default, and wins over it.
        let account = self.settings.iter().rfind(|((principal, name), _)| {
            name == "defaultLogDriverMode" && principal.as_ref().is_none_or(|arn| arn.ends_with(":root"))
        });
        if account.is_some_and(|(_, mode)| mode == "blocking") {
            let logs =
                Arc::make_mut(&mut spec).containers.iter_mut().filter_map(|container| container.log.as_mut());
            for log in logs.filter(|log| log.driver == "awslogs") {
                log.options.entry("mode".to_owned()).or_insert_with(|| "blocking".to_owned());
            }
        }
        spec
    }

    /// A value of `None` removes the setting.
    pub fn set_setting(&mut self, principal: Option<&str>, name: &str, value: Option<String>) {
        let key = (principal.map(str::to_owned), name.to_owned());
        self.touch(RecordKey::AccountSetting(key.0.clone(), key.1.clone()));
        match value {
            Some(value) => self.settings.insert(key, value),
            None => self.settings.remove(&key),
        };
    }
}
