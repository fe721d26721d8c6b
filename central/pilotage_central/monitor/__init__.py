"""Watches the scheduler for the metrics, the dashboard and the accounts. It decides nothing."""
