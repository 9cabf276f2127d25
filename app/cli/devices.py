"""`corral devices`."""

from app.cli.client import Client, Json
from app.cli.options import Commands, Options, add_command, add_json
from app.cli.output import print_json, print_table, short_name


def add_commands(commands: Commands) -> None:
    add_json(add_command(commands, "devices", devices))


def devices(options: Options) -> None:
    """List every device and who holds it."""
    hosts = Client().items("/v1/hosts", "hosts")
    if options.json:
        print_json({"hosts": hosts})
        return
    rows = [
        [host["pool"], host["name"].removeprefix("hosts/"), device["id"], group["deviceName"], _status(device)]
        for host in hosts
        for group in host["deviceGroups"]
        for device in group["devices"]
    ]
    print_table(["POOL", "HOST", "DEVICE", "MODEL", "STATUS"], rows)


def _status(device: Json) -> str:
    facts = [short_name(device["allocatedTo"])] if "allocatedTo" in device else []
    if not device["healthy"]:
        facts.append(f"unhealthy: {device['healthDescription']}")
    return ", ".join(facts) or "free"
