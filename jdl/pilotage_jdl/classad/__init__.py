"""The ClassAd language: its syntax, its scopes and its operations."""
