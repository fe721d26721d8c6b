"""The pilot: pulls jobs from central and runs them on one node."""
