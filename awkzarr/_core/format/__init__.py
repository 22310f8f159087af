"""The stored metadata as frozen data, parsed and checked once."""
