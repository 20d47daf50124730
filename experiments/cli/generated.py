"""The command of an installed experiment: the common flags, and one for each setting of its config."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from experiments.cli import installed, options
from experiments.cli.running import run_experiment
from experiments.cli.terminal import Commands

if TYPE_CHECKING:
    from experiments.runs import Experiment

Schema = Mapping[str, Any]
"""A setting as JSON Schema describes it."""

_FLAG_TYPES: dict[str, click.ParamType] = {"integer": click.INT, "number": click.FLOAT, "string": click.STRING}
_DEFAULT_IN_HELP = re.compile(r" *\[default: .*\]")


class WithInstalled(Commands):
    """The commands that were added by hand, and one for every other installed experiment."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *installed.command_names()})

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in self.commands:
            installed.warn_if_hidden(args[0])
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in installed.command_names():
            return self.commands.get(cmd_name)
        return _NotYetImported(cmd_name, help=installed.summary_of(cmd_name))


class _NotYetImported(click.Command):
    """Importing an experiment takes seconds, which a list of commands must not."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        experiment = installed.load_experiment(str(self.name))
        assert experiment is not None
        return command_for(experiment).make_context(info_name, args, parent, **extra)


class _FirstThatFits(click.ParamType):
    """For a setting that has several types, as `int | Literal["all"]` does."""

    def __init__(self, kinds: list[click.ParamType]) -> None:
        self._kinds = sorted(kinds, key=lambda kind: (kind is click.STRING, kind is click.FLOAT))  # the widest last
        self.name = "|".join(map(_name_of, kinds))

    def get_metavar(self, *_: Any, **__: Any) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        for kind in self._kinds:
            with suppress(click.BadParameter):
                return kind.convert(value, param, ctx)
        raise click.BadParameter(f"{value!r} is none of {self.name}.", ctx, param)


def command_for(experiment: "Experiment[Any]") -> click.Command:
    from experiments import runs

    def run(**flags: Any) -> None:
        run_experiment(experiment, flags)

    for add_flags in reversed(_common_flags(experiment)):
        add_flags(run)
    command = click.command(experiment.name, help=_description(experiment.config))(run)
    common_flags = {flag.name: flag for flag in command.params if isinstance(flag, click.Option)}

    base = next(kind for kind in experiment.config.__mro__ if kind.__module__ == runs.ModelConfig.__module__)
    inherited = _schemas_of(base)
    own_flags = []
    without_a_flag = []
    for name, schema in _schemas_of(experiment.config).items():
        if name in inherited and name in common_flags:
            if schema.get("default") != inherited[name].get("default"):
                flag = common_flags[name]
                flag.help = _DEFAULT_IN_HELP.sub("", flag.help or "") + _default_in_words(schema)
        elif name in common_flags or name in options.RESERVED:
            raise click.ClickException(
                f"The setting {name!r} of {experiment.name} has a common flag's name. Rename it."
            )
        elif schema != inherited.get(name):
            if own_flag := _flag_for(name, schema):
                own_flags.append(own_flag)
            else:
                without_a_flag.append(name)
    command.params[:0] = own_flags
    if without_a_flag:
        command.epilog = f"Only a --config file can give {', '.join(without_a_flag)}."
    return command


def _schemas_of(config: Any) -> dict[str, Schema]:
    """Each setting's, with the default that a command without flags gives it."""
    import pydantic

    whole = pydantic.TypeAdapter(config).json_schema()
    schemas = {}
    for name, schema in whole["properties"].items():
        schemas[name] = _with_enums(schema, whole.get("$defs", {}))
        if name in config.PRESETS.get("quick", {}):
            schemas[name]["default"] = config.PRESETS["quick"][name]
    return schemas


def _with_enums(part: Any, definitions: Mapping[str, Schema]) -> Any:
    """JSON Schema defines an Enum once, and refers to it. This puts its values in each such place."""
    if isinstance(part, list):
        return [_with_enums(inner, definitions) for inner in part]
    if not isinstance(part, dict):
        return part
    definition = definitions.get(part.get("$ref", "").removeprefix("#/$defs/"), {})
    values = {"enum": definition["enum"]} if "enum" in definition else {}
    return values | {key: _with_enums(inner, definitions) for key, inner in part.items()}


def _common_flags(experiment: "Experiment[Any]") -> list[options.Decorator]:
    from experiments import runs

    flags = []
    if issubclass(experiment.config, runs.ExperimentConfig):
        flags += [options.seed_option, options.size_options]
    if experiment.organisms:
        flags.append(options.organism_option(", ".join(experiment.organisms)))
    if list(experiment.config.PRESETS) != ["quick"]:
        flags.append(click.option("--preset", type=click.Choice(list(experiment.config.PRESETS))))
    if issubclass(experiment.config, runs.TableConfig):
        flags.append(options.table_options)
    flags += [options.run_options, options.model_options]
    if issubclass(experiment.config, runs.ExperimentConfig):
        flags.append(options.endpoint_options)
    return flags


def _description(config: type) -> str:
    """Its docstring, unless that is only the signature which `dataclass` writes."""
    docstring = inspect.cleandoc(config.__doc__ or "")
    return "" if docstring.startswith(f"{config.__name__}(") else docstring


def _flag_for(name: str, schema: Schema) -> click.Parameter | None:
    """`None` for a setting that only a config file can give. `data` needs no `--data` before it."""
    flag = f"--{name.replace('_', '-')}"
    help_text = schema.get("description", "") + _default_in_words(schema)
    forms = _forms_of(schema)
    if [form.get("type") for form in forms] == ["boolean"]:
        return click.Option([f"{flag}/--no-{flag[2:]}", name], default=None, help=help_text)

    is_several = bool(forms) and forms[0].get("type") == "array"
    if is_several:
        items = forms[0].get("prefixItems") or [forms[0].get("items", {})]
        forms = [form for item in items for form in _forms_of(item)]
        help_text += "  Can be repeated."
    kinds = list(dict.fromkeys(filter(None, map(_flag_type, forms))))
    if not kinds:
        return None
    kind = kinds[0] if len(kinds) == 1 else _FirstThatFits(kinds)
    if name == "data":
        return click.Argument([name], type=kind, required=False, nargs=-1 if is_several else 1)
    return click.Option([flag, name], type=kind, multiple=is_several, help=help_text)


def _forms_of(schema: Schema) -> list[Schema]:
    """The members of a union, without `None`."""
    return [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]


def _flag_type(form: Schema) -> click.ParamType | None:
    if "const" in form:
        return click.Choice([form["const"]])
    if "enum" in form:
        return click.Choice(form["enum"])
    return _FLAG_TYPES.get(form.get("type", ""))


def _name_of(kind: click.ParamType) -> str:
    return "|".join(map(str, kind.choices)) if isinstance(kind, click.Choice) else kind.name.upper()


def _default_in_words(schema: Schema) -> str:
    default = schema.get("default")
    return "" if default in (None, [], ()) else f"  [default: {default}]"
