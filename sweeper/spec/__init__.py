"""The sweep file: parsing, validation, and resolution into candidates."""
