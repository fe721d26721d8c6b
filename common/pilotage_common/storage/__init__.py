"""Moves files to and from storage, for the client and the pilot. Central never does."""
