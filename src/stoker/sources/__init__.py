"""From files on disk to images and labels."""
