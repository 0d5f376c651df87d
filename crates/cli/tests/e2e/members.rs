//! Request members are honoured, reported or refused.
