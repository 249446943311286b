"""The intermediate representations: nodes over whole arrays, then steps over scalar values."""
