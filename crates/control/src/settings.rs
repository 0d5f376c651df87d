//! Account settings. A principal of `None` is the account's default.

use stowline_model::record::RecordKey;

use crate::Control;

impl Control {
    pub fn setting(&self, principal: Option<&str>, name: &str) -> Option<&str> {
        self.settings.get(&(principal.map(str::to_owned), name.to_owned())).map(String::as_str)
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
