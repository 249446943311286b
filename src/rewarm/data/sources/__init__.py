"""One opener for each kind of source."""
