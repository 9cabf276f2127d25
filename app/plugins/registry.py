"""The plugins, by Flyte's task type."""

from app.domain.errors import InvalidArgument, quoted, suggestion
from app.domain.jobs import PluginSpec
from app.plugins import container_array, waitable
from app.plugins.messages import Expansion

_PLUGINS = {"container_array": container_array.expand, waitable.TYPE: waitable.expand}


def expand(plugin: PluginSpec, has_command: bool) -> Expansion:
    if plugin.type not in _PLUGINS:
        hint = suggestion(plugin.type, _PLUGINS)
        raise InvalidArgument(f"there is no plugin {quoted(plugin.type)}; {hint}", field="plugin.type")
    return _PLUGINS[plugin.type](plugin.custom, has_command)
