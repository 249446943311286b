"""One translator for each type of layer, grouped by what they do."""
