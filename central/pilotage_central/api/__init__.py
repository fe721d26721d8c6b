"""Central's HTTPS edge, for clients and pilots."""
