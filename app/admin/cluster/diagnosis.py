"""Finds what is wrong with a machine, a cluster and its certificates, for `corral doctor`. A problem is a sentence."""

import asyncio
import contextlib
import ipaddress
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from app.admin.cluster.authority import Authority
from app.admin.cluster.config_folder import ConfigFolder
from app.devices.support import StateFile
from app.domain.errors import Unavailable, listed
from app.domain.settings import Settings
from app.engines.nomad import wire
from app.engines.nomad.client import NomadClient, NomadError
from app.engines.nomad.fleet import Fleet
from app.engines.nomad.host_commands import run_host_command
from app.engines.nomad.nodes import NomadNode
from app.engines.nomad.specs import JobSpecs
from app.support.certificates import end_of
from app.support.data_folder import DataFolder
from app.support.own_certificate import own_certificate_files
from corral import __version__
from corral._internal.local_files import read_line

_NOTICE = timedelta(days=30)
_INIT_AGAIN = "run `corral cluster init` again"


def local_problems(folder: DataFolder, settings: Settings, nomad_config_dir: Path) -> Iterator[str]:
    """Those that this machine shows. Files that this user cannot read are passed over."""
    config = ConfigFolder(nomad_config_dir)
    with contextlib.suppress(OSError):
        if config.own_file.read_bytes() and not config.has_own_server:
            for file in config.other_servers():
                yield (
                    f"The cluster is split: {file} makes this machine the server of a cluster of its own. "
                    "Run `corral cluster join` here again."
                )
    for file, (title, remedy) in _certificates(folder, settings, config).items():
        with contextlib.suppress(OSError, ValueError):
            end = end_of(file)
            if end < datetime.now(UTC) + _NOTICE:
                verb = "ended" if end < datetime.now(UTC) else "ends"
                yield f"The certificate of {title}, {file}, {verb} on {end:%Y-%m-%d}. To renew it, {remedy}."
    yield from _without_terminals()


def _without_terminals() -> Iterator[str]:
    try:
        ends = os.openpty()
    except OSError as error:
        yield (
            f"This machine cannot open a pseudo-terminal ({error.strerror}), "
            "so `corral shell` and `corral ssh` get no terminal in jobs that run here. "
            "Check that devpts is mounted on /dev/pts, and that kernel.pty.max has not been reached."
        )
    else:
        for end in ends:
            os.close(end)


def _certificates(folder: DataFolder, settings: Settings, config: ConfigFolder) -> dict[Path, tuple[str, str]]:
    """Each with whose it is, and how it is renewed."""
    authority = Authority(folder)
    join_again = "invite and join that host again, or on the first machine " + _INIT_AGAIN
    files = {config.identity.certificate: ("this machine's Nomad", join_again)}
    with contextlib.suppress(OSError):
        if served := read_line(folder.certificate):
            is_own = Path(served) == own_certificate_files(folder).certificate
            remedy = "delete it, restart the server and log in again" if is_own else "replace it and restart the server"
            files[Path(served)] = "the server", remedy
        files |= {file: (f"host {name}", join_again) for name, file in authority.invited().items()}
    if settings.engine.cert_file:
        is_issued = Path(settings.engine.cert_file) == authority.caller.certificate
        files[Path(settings.engine.cert_file)] = "Corral for Nomad", _INIT_AGAIN if is_issued else "replace it"
    if settings.engine.ca_file:
        files[Path(settings.engine.ca_file)] = (
            "Nomad's authority",
            f"delete it, {_INIT_AGAIN} and join all hosts anew",
        )
    return files


def cluster_problems(folder: DataFolder, settings: Settings, accounts_by_user: Mapping[str, str]) -> list[str]:
    """Those that Nomad and its hosts show. `accounts_by_user` has the Unix users that every host needs."""

    async def examine() -> list[str]:
        async with contextlib.aclosing(NomadClient(settings.engine)) as nomad:
            fleet = Fleet(nomad, "corral-", StateFile(None, ""), ())
            await fleet.refresh()
            servers = (await nomad.call("GET", "agent/members"))["Members"]
            usable = [node for node in fleet.nodes.values() if not node.host.away]
            missing = await asyncio.gather(*(_missing_users(nomad, node, accounts_by_user) for node in usable))
        return [
            *_without_tls(settings, fleet.nodes),
            *_absent_hosts(Authority(folder), fleet.nodes),
            *_other_releases(fleet.nodes),
            *_old_nomads({f"The server {server['Name']}": server["Tags"].get("build", "") for server in servers}),
            *_old_nomads({f"Host {name}": node.version for name, node in fleet.nodes.items()}),
            *filter(None, missing),
        ]

    try:
        return asyncio.run(examine())
    except NomadError as error:
        return [f"The cluster could not be examined: {error}."]


def _without_tls(settings: Settings, nodes: Mapping[str, NomadNode]) -> Iterator[str]:
    is_remote = any(not ipaddress.ip_address(node.host.address).is_loopback for node in nodes.values())
    if is_remote and not settings.engine.address.startswith("https"):
        yield "Nomad has no TLS, so secrets cross the network in the clear. `corral cluster init` sets it up."


def _absent_hosts(authority: Authority, nodes: Mapping[str, NomadNode]) -> Iterator[str]:
    for name, file in authority.invited().items():
        if name not in nodes:
            yield (
                f"Host {name} was invited, and is not in this cluster. If Nomad runs there, the cluster is split: "
                f"run `corral doctor` there. If the host is gone for good, delete {file}."
            )


def _other_releases(nodes: Mapping[str, NomadNode]) -> Iterator[str]:
    for name, node in nodes.items():
        if node.facts and node.facts.get("release") != __version__:
            release = node.facts.get("release") or "of the first release"
            yield f"Host {name} has Corral {release}, and this machine {__version__}. Install one, and restart Nomad."


def _old_nomads(versions: Mapping[str, str]) -> Iterator[str]:
    for name, version in versions.items():
        if wire.is_too_old(version):
            yield f"{name} has Nomad {version}, which is too old. Upgrade it to {wire.OLDEST_NOMAD} or later."


async def _missing_users(nomad: NomadClient, node: NomadNode, accounts_by_user: Mapping[str, str]) -> str | None:
    if not (accounts_by_user and node.facts and node.facts["root"]):
        return None
    specs = JobSpecs("doctor", nomad.namespace)
    try:
        answer = await run_host_command(nomad, specs, node, {"find_users": [*accounts_by_user]}, has_answer=True)
    except Unavailable as error:
        return error.message
    missing = [f"{user} (of account {accounts_by_user[user]})" for user in answer["missing"]]
    return f"Host {node.host.name} has no Unix user {listed(missing)}. Add that there." if missing else None
