"""`report`: what the HTML page shows, and how it is saved."""
