"""A config as YAML that explains itself."""

import io

from ruamel.yaml import YAML

from .config import Config
from .loading import as_plain, declared_settings, settings_of


def commented_yaml(config: Config) -> str:
    meanings = {key: setting.description for key, setting in declared_settings()}
    settings = {k: value for k, value in settings_of(config).items() if k in meanings}
    settings["env.kwargs"] = as_plain(config.env.kwargs)
    lines, section = [], ""
    for key in (key for key in meanings if key in settings):
        parent, _, name = key.rpartition(".")
        if parent != section:
            lines += ["", f"{parent}:"]
        section, indent = parent, "  " * bool(parent)
        lines += [f"{indent}# {meanings[key]}", f"{indent}{_line(name, settings[key])}"]
    return "\n".join([*lines, ""])


def _line(name: str, value: object) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 2**30
    yaml.dump({name: value}, text)
    return text.getvalue().strip()[1:-1]
