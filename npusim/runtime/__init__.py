"""One device: its memory, its streams and the one way to launch a kernel."""
