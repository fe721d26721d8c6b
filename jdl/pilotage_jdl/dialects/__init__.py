"""One reader for each dialect. Each has `read(source, options) -> Workflow`."""
