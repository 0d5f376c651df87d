//! The macros that generated code is written in.

/// Ties a request type to its API, its operation name and its reply type.
#[macro_export]
macro_rules! operation {
    ($api:expr, $name:literal, $request:ty, $reply:ty) => {
        impl $crate::Operation for $request {
            const API: &'static $crate::Api = &$api;
            const NAME: &'static str = $name;
            type Reply = $reply;
        }
    };
}

/// Declares an API. The file is its table, which an API that speaks only JSON does not have.
macro_rules! api {
    (@table) => { $crate::protocol::Table::empty };
    (@table $file:literal) => {
        || {
            static TABLE: std::sync::OnceLock<$crate::protocol::Table> = std::sync::OnceLock::new();
            TABLE.get_or_init(|| $crate::protocol::Table::parse(include_str!($file)).expect("a test parses each table"))
        }
    };
    ($name:literal $signing_name:literal $target_prefix:literal [$($protocol:ident)*] $($file:literal)?) => {
        pub const API: $crate::Api = $crate::Api {
            name: $name,
            signing_name: $signing_name,
            target_prefix: $target_prefix,
            protocols: &[$($crate::protocol::Protocol::$protocol,)*],
            requests: REQUESTS,
            limits: LIMITS,
            table: api!(@table $($file)?),
        };
    };
}

/// Declares the served operations of an API.
macro_rules! operations {
    ($($name:literal $request:ty => $reply:ty,)*) => {
        $(operation!(API, $name, $request, $reply);)*

        const REQUESTS: &[(&str, &$crate::Shape)] =
            &[$(($name, <$request as $crate::shape::Shaped>::SHAPE),)*];
    };
}

/// Declares the limits that the model puts on the members of requests.
macro_rules! limits {
    ($($structure:ident $member:literal $(.$kind:ident($amount:literal))*,)*) => {
        const LIMITS: &[$crate::limits::Row] =
            &[$((stringify!($structure), $member, $crate::limits::Limit::NONE$(.$kind($amount))*),)*];
    };
}

macro_rules! structure {
    ($name:ident $($member:literal $field:ident: $type:ty,)*) => {
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(expecting = "an object")]
        pub struct $name {
            $(
                #[serde(rename = $member, skip_serializing_if = "Option::is_none")]
                pub $field: Option<$type>,
            )*
        }

        impl $crate::shape::Shaped for $name {
            const SHAPE: &'static $crate::Shape = &$crate::Shape::Structure(
                stringify!($name),
                &[$(($member, <$type as $crate::shape::Shaped>::SHAPE),)*],
            );
        }
    };
}

macro_rules! enumeration {
    ($name:ident $($value:literal $variant:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
            const NAMES: &[&str] = &[$($value,)*];

            pub const fn as_str(self) -> &'static str {
                Self::NAMES[self as usize]
            }

            pub fn parse(text: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.as_str() == text)
            }
        }

        impl $crate::shape::Shaped for $name {
            const SHAPE: &'static $crate::Shape = &$crate::Shape::Enumeration(stringify!($name), Self::NAMES);
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        // The value is read as a string first, because derived code would call a number here a syntax error.
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                Self::parse(&text).ok_or_else(|| serde::de::Error::unknown_variant(&text, Self::NAMES))
            }
        }
    };
}
