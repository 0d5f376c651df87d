//! A server's flags for stored logs.

use stowline_model::log_options;
use stowline_server::LogSettings;

/// Parses a size. KB and KiB both mean 1,024 bytes, as they do to Docker.
pub(super) fn size(text: &str) -> Result<u64, &'static str> {
    match log_options::size(text.trim()).ok_or("write a number and a unit, such as 500MiB or 10GiB")? {
        bytes if bytes < 1 << 20 => Err("it must be at least 1MiB"),
        bytes => Ok(bytes),
    }
}

#[derive(clap::Args)]
pub(super) struct LogOptions {
    /// How much stored logs may take, over all groups. The largest group loses its oldest events [default: 2GiB]
    #[arg(long, env = "STOWLINE_MAX_LOG_SIZE", value_name = "SIZE", value_parser = size)]
    max_log_size: Option<u64>,
}

impl LogOptions {
    pub(super) fn settings(self) -> LogSettings {
        self.max_log_size.map(|max_bytes| LogSettings { max_bytes }).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn a_size_is_read_as_people_write_it() {
        for text in ["1.5GiB", "1.5 GB", "1536m", "1610612736"] {
            assert_eq!(size(text), Ok(3 << 29), "{text}");
        }
        for text in ["", "100", "-1G", "5 parsecs", "GiB", "nan"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
