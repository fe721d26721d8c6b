"""Builds the pilot bundle: one relocatable archive with its own interpreter."""
