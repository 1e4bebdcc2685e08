"""Gathers the content of the HTML report, renders the page and saves it."""
