"""One scorer for each kind of `Scoring`."""
