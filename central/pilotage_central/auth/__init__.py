"""Who is calling, and how callers recognise central."""
