"""Images that a table lists, with their targets in its other columns."""
