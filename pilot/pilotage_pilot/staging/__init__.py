"""Files into and out of a job's folder."""
