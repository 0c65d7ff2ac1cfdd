"""AKG's operator API, compiled by opsmith."""
