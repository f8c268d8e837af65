"""The client of a coordinator: barriers, keys and failure reports."""
