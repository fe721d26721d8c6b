"""What the pilot learns from, and asks of, the kernel and the batch system."""
