"""`rewarm serve`: a model behind HTTP and a web page."""
