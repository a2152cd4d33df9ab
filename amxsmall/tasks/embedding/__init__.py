"""A unit vector for each text, and labels chosen by how near their own vectors are."""
