"""Holds all that release 1 offered to programs and scripts. Later releases may add to it, and take nothing away.

release_1.txt has one fact on each line. It is what this file prints when it runs in an empty folder, with a checkout
of release 1 on the PYTHONPATH. Never edit it.
"""

import dataclasses
import inspect
import pkgutil
import tomllib
from pathlib import Path

import click
import torch

import aiinfra_data
import aiinfra_data.torch
from aiinfra_data.cli import main
from tests.support import ROOT, SHAPES, cli_json, tar_bytes, write_tree

MEMBERS = {
    "ShardReader": "__iter__ __len__ epoch set_epoch shards rank world_size state_dict load_state_dict "
    "classes fields transform",
    "PackedDataset": "__len__ __getitem__ classes fields transform",
    "ShardLoader": "__iter__ __len__ epoch set_epoch state_dict load_state_dict stats",
    "AmbiguousSourceError": "readings",
}


def signature_facts(title, function):
    parameters = inspect.signature(function).parameters.values()
    required = []
    for position, parameter in enumerate(parameters):
        fact = f"{title} takes {parameter.name}: {parameter.kind.description}"
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            fact += f", position {position}"
        if inspect.isfunction(parameter.default):
            fact += f", default {parameter.default.__name__}"
        elif parameter.default is not parameter.empty:
            fact += f", default {parameter.default!r}"
        elif parameter.kind != parameter.VAR_KEYWORD:
            required.append(parameter.name)
        yield fact
    yield f"{title} requires only {required}"


def name_facts():
    for module in (aiinfra_data, aiinfra_data.torch):
        for name in module.__all__:
            item = getattr(module, name)
            yield f"{module.__name__} has {name}"
            yield from signature_facts(name, item)
            if dataclasses.is_dataclass(item):
                yield from (f"{name} has the attribute {field.name}" for field in dataclasses.fields(item))
            for base in getattr(item, "__mro__", ())[1:]:
                if base.__name__ in (*aiinfra_data.__all__, "Exception", "ValueError"):
                    yield f"{name} is a kind of {base.__name__}"
            if hasattr(item, "exit_status"):
                yield f"{name} ends a command with status {item.exit_status}"


def member_facts():
    aiinfra_data.pack(SHAPES / "val", "members", workers=1)
    reader = aiinfra_data.ShardReader("members")
    loader = aiinfra_data.torch.ShardLoader(reader, num_workers=0)
    list(loader)
    if isinstance(loader, torch.utils.data.DataLoader):
        yield "ShardLoader is a kind of DataLoader"
    for instance in (reader, loader, aiinfra_data.PackedDataset("members"), aiinfra_data.AmbiguousSourceError("?")):
        owner = type(instance).__name__
        for name in MEMBERS[owner].split():
            member = getattr(instance, name)
            yield f"{owner} has the {'method' if inspect.ismethod(member) else 'attribute'} {name}"
            if inspect.ismethod(member) and not name.startswith("__"):
                yield from signature_facts(f"{owner}.{name}", member)


def command_facts():
    for script, target in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"].items():
        yield f"the script {script} runs the command {pkgutil.resolve_name(target).name}"
    for command in (main, *main.commands.values()):
        title = "aiinfra" if command is main else f"aiinfra {command.name}"
        parameters = command.get_params(click.Context(command, **command.context_settings))
        arguments = [each for each in parameters if isinstance(each, click.Argument)]
        yield f"{title} requires only {[each.human_readable_name for each in parameters if each.required]}"
        for position, argument in enumerate(arguments):
            yield f"{title} takes {argument.human_readable_name} at position {position}, nargs {argument.nargs}"
        for option in parameters:
            if isinstance(option, click.Option):
                yield from option_facts(title, option)


def option_facts(title, option):
    kind = "a switch" if option.is_flag else option.type.name
    if option.multiple:
        kind += ", repeatable"
    for flag in sorted(option.opts):
        yield f"{title} {flag}: {kind}, default {option.to_info_dict()['default']!r}"
        yield from (f"{title} {flag} may be {choice}" for choice in getattr(option.type, "choices", ()))
        yield from (f"{title} {flag} is turned off by {opposite}" for opposite in option.secondary_opts)


def json_facts():
    write_tree("tars", {"0.tar": tar_bytes({"a.txt": b"a"})})
    calls = [
        ("pack", SHAPES / "val", "-o", "data", "--workers", 1),
        ("stage", "data", "copy"),
        ("info", "data"),
        ("verify", "data"),
        ("unpack", "data", "back"),
        ("index", "tars"),
        ("preview", "data"),
    ]
    for call in calls:
        for key, value in cli_json(*call).items():
            yield f"aiinfra {call[0]} --json has {key}: {type(value).__name__}"
    for key, value in cli_json("info", "data")["splits"][""].items():
        yield f"aiinfra info --json has for each split {key}: {type(value).__name__}"


def facts():
    return [*name_facts(), *member_facts(), *command_facts(), *json_facts()]


def test_all_that_release_1_offered_is_still_there():
    promised = Path(__file__).with_name("release_1.txt").read_text().splitlines()
    offered = set(facts())
    assert promised
    assert [fact for fact in promised if fact not in offered] == []


if __name__ == "__main__":
    print(*facts(), sep="\n")
