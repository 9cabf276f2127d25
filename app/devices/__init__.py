"""The built-in device backends."""
