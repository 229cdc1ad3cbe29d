"""Commands that take a DataModule and work on its whole dataset."""
