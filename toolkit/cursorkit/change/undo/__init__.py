"""Plans the reverse of a journalled operation."""
