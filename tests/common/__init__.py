"""What AKG's operator runners import: data, comparisons and operators outside its library."""
