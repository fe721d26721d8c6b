"""The small processes that start, confine and reap payloads."""
