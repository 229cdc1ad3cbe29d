"""DARTS (Liu, Simonyan and Yang, 2019): search for a cell, then train a network made of it."""
