"""Plans, journals, applies and undoes changes: the only code that writes Cursor's data."""
