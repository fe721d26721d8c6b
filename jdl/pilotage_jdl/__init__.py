"""Job files to job specs."""
