"""Generates the command reference, the JSON Schemas and the collection recipes: `make docs`."""

import copy
import dataclasses
import functools
import json
import typing
from collections.abc import Iterable
from pathlib import PurePath

import click
import jsonschema
import msgspec

from cursorkit.cli.main import COMMANDS, TASKS, cli
from cursorkit.cli.options import shared_options
from cursorkit.output.json_writer import schema_name
from tests.support import ROOT
from tools.collection_recipes import kape_target, velociraptor_artifact

DOCS = ROOT / "docs"
ERROR = {
    "type": "object",
    "properties": {
        "error": {
            "type": "object",
            "properties": {
                "kind": {"type": "string"},
                "message": {"type": "string"},
                "exit_code": {"type": "integer"},
            },
            "required": ["kind", "message", "exit_code"],
        }
    },
    "required": ["error"],
}


def _command(name):
    return cli.get_command(click.Context(cli), name)


def _other_type(kind):
    if issubclass(kind, PurePath):
        return {"type": "string"}
    raise NotImplementedError(kind)


def _with_lists(result):
    """A member that is streamed is an array."""
    hints = typing.get_type_hints(result).items()
    members = [
        (n, list[typing.get_args(t)] if typing.get_origin(t) is Iterable else t) for n, t in hints
    ]
    return dataclasses.make_dataclass(result.__name__, members) if members != [*hints] else result


@functools.cache
def schema(name):
    body, definitions = ERROR, {}
    if name != "error":
        result = _with_lists(_command(name).result)
        definitions = msgspec.json.schema(result, schema_hook=_other_type)["$defs"]
        body = definitions.pop(_command(name).result.__name__)
    shared = {
        "schema": {"const": schema_name(name)},
        "warnings": {"type": "array", "items": {"type": "string"}},
    }
    properties, required = body["properties"] | shared, {"required": [*body["properties"], *shared]}
    if name != "error" and _command(name).for_each_user:
        properties["profiles"] = {
            "description": (
                "Over several users: a document for each, in place of the other members."
            ),
            "type": "array",
            "items": {"$ref": "#"},
        }
        required = {"anyOf": [required, {"required": ["profiles", *shared]}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": schema_name(name),
        "type": "object",
        "properties": properties,
        **required,
        **({"$defs": definitions} if definitions else {}),
    }


def check_document(document):
    name = document["schema"].removeprefix("cursorkit.").partition("/")[0]
    jsonschema.Draft202012Validator(schema(name)).validate(document)
    for each in document.get("profiles", [document]):
        assert set(each) == set(schema(name)["properties"]) - {"profiles"}


def _reference():
    root = click.Context(cli, info_name="cursorkit", terminal_width=88, **cli.context_settings)
    shared = {option.name for option in shared_options()}
    listing = click.HelpFormatter(width=88)
    listing.write_dl([option.get_help_record(root) for option in shared_options()])
    parts = [
        "# Commands",
        "This page is generated from `--help` by `make docs`.",
        "## Options of every command",
        f"These go after the command's name, as does `--help`.\n\n```text\n{listing.getvalue()}```",
    ]
    for task, names in TASKS.items():
        parts.append(f"## {task}")
        for name in names:
            command = copy.copy(_command(name))
            command.params = [each for each in command.params if each.name not in shared]
            command.add_help_option = False
            context = click.Context(command, info_name=name, parent=root)
            parts.append(f"### {name}\n\n```text\n{context.get_help()}\n```")
    return "\n\n".join(parts) + "\n"


def generated_files():
    files = {
        DOCS / "commands.md": _reference(),
        DOCS.parent / "recipes" / "Cursor.tkape": kape_target(),
        DOCS.parent / "recipes" / "Cursor.velociraptor.yaml": velociraptor_artifact(),
    }
    for name in [*COMMANDS, "error"]:
        files[DOCS / "schemas" / f"{name}.json"] = json.dumps(schema(name), indent=1) + "\n"
    return files


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
