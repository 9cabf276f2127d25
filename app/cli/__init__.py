"""The `corral` command. Apart from `serve`, a plain HTTP client."""
