//! Runs containers on Docker or as host processes.
