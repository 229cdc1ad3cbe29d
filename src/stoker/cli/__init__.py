"""The command line. Nothing outside this package knows Hydra, and nothing here imports torch before a job starts."""
