"""The factory: runs on a site's submit host, and keeps pilots queued in step with demand."""
