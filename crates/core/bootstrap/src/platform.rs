//! How much user data each platform takes.

use crate::names::named;

named! {
    Platform, "platform" {
        Ec2 = "ec2",
        OpenStack = "openstack",
        Azure = "azure",
        Google = "gce",
        Unlimited = "none",
    }
}

impl Platform {
    /// Returns the size limit in bytes, before base64 and after any compression.
    pub const fn limit(self) -> usize {
        match self {
            Self::Ec2 => 16 * 1024,
            // OpenStack's limit is on the base64 text.
            Self::OpenStack => 65_535 / 4 * 3,
            Self::Azure => 65_535,
            Self::Google => 256 * 1024,
            Self::Unlimited => usize::MAX,
        }
    }

    pub(crate) fn excess(self, bytes: usize) -> String {
        format!(
            "the user data is {bytes} bytes, over the size limit of {} on {self}; shorten it, or name \
             another platform",
            self.limit()
        )
    }
}
