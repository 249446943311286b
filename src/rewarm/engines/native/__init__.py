"""The native engine: the tuned kernels as shared libraries, on a thread pool of our own."""
