"""Images inside a series of large files: Hugging Face's Parquet and Arrow, and WebDataset's tars."""
