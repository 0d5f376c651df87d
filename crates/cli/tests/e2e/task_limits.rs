//! A task gets the processor time, ports and limits that its definition says.
