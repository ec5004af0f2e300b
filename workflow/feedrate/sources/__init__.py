"""Sources turn what the user has into the table."""
