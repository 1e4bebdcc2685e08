"""All that is known of how Cursor stores things."""
