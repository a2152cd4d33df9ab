"""Arrays in, arrays out: NumPy references, Numba tiles, the AMX loader and the choice among them."""
