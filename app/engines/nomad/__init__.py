"""The Nomad engine. `host/` and `plugin/` run on the hosts, and the rest in the server."""
