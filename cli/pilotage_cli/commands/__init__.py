"""The commands, grouped so that each loads only what it uses."""
