//! Task definitions: reading, validation, defaults and advice.
