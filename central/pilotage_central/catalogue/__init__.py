"""The file catalogue, storage elements and storage credentials. None of it contacts storage."""
