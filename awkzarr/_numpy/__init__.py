"""NumPy arrays, ragged, structured and masked ones too, to and from Awkward layouts."""
