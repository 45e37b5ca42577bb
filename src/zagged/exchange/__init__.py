"""Import and export: a module per outside format, behind `zagged.ingest` and `zagged.export`."""
