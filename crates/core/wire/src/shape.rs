//! The model's description of each type, for code that walks any request.

use std::collections::BTreeMap;

use crate::Timestamp;

#[derive(Debug)]
pub enum Shape {
    /// A scalar is a text, a number, a boolean or a free-form document.
    Scalar,
    /// An enumeration has its name and its values.
    Enumeration(&'static str, &'static [&'static str]),
    List(&'static Shape),
    Map(&'static Shape),
    /// A structure has its name and its members.
    Structure(&'static str, &'static [(&'static str, &'static Shape)]),
}

pub(crate) trait Shaped {
    const SHAPE: &'static Shape = &Shape::Scalar;
}

impl Shaped for String {}
impl Shaped for bool {}
impl Shaped for i32 {}
impl Shaped for i64 {}
impl Shaped for f64 {}
impl Shaped for Timestamp {}
impl Shaped for serde_json::Value {}

impl<T: Shaped> Shaped for Vec<T> {
    const SHAPE: &'static Shape = &Shape::List(T::SHAPE);
}

impl<T: Shaped> Shaped for BTreeMap<String, T> {
    const SHAPE: &'static Shape = &Shape::Map(T::SHAPE);
}
