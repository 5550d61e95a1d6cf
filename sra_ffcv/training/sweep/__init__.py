"""A grid of settings, trained over seeds and shown as a table."""
