"""What configures the agent: where it is kept, and what it says. Nothing in it is ever run."""
