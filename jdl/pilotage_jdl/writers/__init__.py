"""A workflow back to text. A writer leaves out what its language cannot say."""
