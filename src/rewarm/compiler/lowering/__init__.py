"""ATen ops, by name, in terms of the primitives. Nothing here imports torch."""
