"""Make Cursor's chat history follow a moved project; inspect and recover its data."""
