"""Images with a mask of classes for each."""
