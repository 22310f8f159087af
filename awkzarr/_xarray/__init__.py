"""xarray's Datasets, with the contiguous ragged arrays of the CF conventions, to and from rows."""

#: The attr that holds what rows have no place for: dimensions, and the variables' attributes.
LAYOUT = "awkzarr.xarray"
#: The attribute by which CF marks a variable that counts each row's samples.
SAMPLE_DIMENSION = "sample_dimension"
#: clouddrift's name for that variable, which it does not always mark.
ROWSIZE = "rowsize"
