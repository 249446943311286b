"""Collections of labelled samples, each read by position."""
