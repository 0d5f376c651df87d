//! Local images and registries for tests.
