"""Rows in files. A file is cut into blocks of whole rows, and each block can be parsed on its own."""
