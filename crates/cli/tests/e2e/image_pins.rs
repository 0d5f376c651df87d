//! A deployment runs one build of each image.
