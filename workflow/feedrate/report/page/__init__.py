"""`report.html` and the contact sheet."""
