//! The node agent: host facts, journal, link and task supervision.
