"""xarray's Datasets, with the ragged arrays of the CF conventions, to and from rows."""

#: The attr that holds what rows have no place for: dimensions, and the variables' attributes.
LAYOUT = "awkzarr.xarray"
#: The attribute by which CF marks a variable that counts each row's samples.
SAMPLE_DIMENSION = "sample_dimension"
#: The attribute by which CF marks a variable that gives the row of each sample.
INSTANCE_DIMENSION = "instance_dimension"
#: clouddrift's name for the variable that counts, which it does not always mark.
ROWSIZE = "rowsize"
