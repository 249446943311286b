"""From nodes to steps: layout, fusion, scheduling and memory placement."""
