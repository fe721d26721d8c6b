"""All that central has as one tar archive, and the way back from it."""
