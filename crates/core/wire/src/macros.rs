//! The forms that generated code is written in.

/// Ties a request type to its operation name and reply type.
#[macro_export]
macro_rules! operation {
    ($prefix:expr, $name:literal, $request:ty, $reply:ty) => {
        impl $crate::Operation for $request {
            const PREFIX: &'static str = $prefix;
            const NAME: &'static str = $name;
            type Reply = $reply;
        }
    };
}

/// Declares the served operations of one service.
macro_rules! operations {
    ($prefix:ident $($name:literal $request:ty => $reply:ty,)*) => {
        $(operation!($crate::$prefix, $name, $request, $reply);)*

        pub(crate) const REQUESTS: &[(&str, &$crate::Shape)] =
            &[$(($name, <$request as $crate::shape::Shaped>::SHAPE),)*];
    };
}

/// Declares the limits that the model puts on the members of requests.
macro_rules! limits {
    ($($structure:ident $member:literal $(.$kind:ident($amount:literal))*,)*) => {
        pub(crate) const LIMITS: &[$crate::limits::Row] =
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

        // Read as a string first: derived code calls a number here a syntax error.
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                Self::parse(&text).ok_or_else(|| serde::de::Error::unknown_variant(&text, Self::NAMES))
            }
        }
    };
}
