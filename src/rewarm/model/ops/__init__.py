"""One frozen record per behaviour, with its shape rule."""
