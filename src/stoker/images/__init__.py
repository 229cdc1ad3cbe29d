"""From stored images to pixels: decoding, conversion, and carrying out a plan."""
