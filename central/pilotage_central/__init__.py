"""The central service: queue, store and API."""
