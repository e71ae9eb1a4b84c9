"""From a command line to checked settings, by Hydra's rules. Writes nothing and imports nothing slow."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field, make_dataclass
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from nmt.cli.hydra_internals import start_hydra
from nmt.data.paths import Files
from nmt.errors import UserError
from nmt.files import bundled
from nmt.model.families import DEFAULT_FAMILY, FAMILIES, family_named, keys_of, model_settings
from nmt.model.family import ModelConfig
from nmt.reporting.settings import flatten

ROOT = "command"
AUTOMATIC = "auto"  # as hydra.run.dir or hydra.sweep.subdir: name the folder by its settings
MODEL_KEYS = [f"model.{key}" for family in FAMILIES.values() for key in keys_of(family)]
NAMED_AGAIN = [key for family in FAMILIES.values() for key in family.named_again]
PLUGINS = {"submitit": "hydra-submitit-launcher", "optuna": "hydra-optuna-sweeper"}
_FOLDERS = {"run": {"dir": AUTOMATIC}, "sweep": {"dir": AUTOMATIC, "subdir": AUTOMATIC}}


def _quoted(values: list[str]) -> str:
    return ",".join(QuotedString(value, Quote.single).with_quotes() for value in values)


class Composer:
    """Layers, in order: the schema's defaults, a resumed run's settings, conf/NAME.yaml if any, the overrides."""

    def __init__(self, name: str, schema: type, config_dir: str | None = None) -> None:
        self.name, self.schema = name, schema
        self.has_model = get_type_hints(schema).get("model") is ModelConfig
        self.defaults = OmegaConf.structured(schema)
        self.keys = list(flatten(OmegaConf.to_container(self.defaults)))
        if self.has_model:
            self.keys = list(dict.fromkeys(self.keys + MODEL_KEYS))
        if config_dir and not Path(config_dir).is_dir():
            raise UserError(f"--config-dir {config_dir} is not a folder.")
        setbase("1.3")
        self.hydra = start_hydra(name, bundled("conf"), Path(config_dir).resolve() if config_dir else None)
        self.loader = self.hydra.config_loader
        self.parser = OverridesParser.create(self.loader)
        self.start_from({})

    def start_from(self, stored: dict[str, Any]) -> None:
        """A stored file can name no code to import: neither a model's class nor anything of Hydra's."""
        if unknown := [key for key in stored if key not in get_type_hints(self.schema)]:
            raise UserError(f"The stored settings have an unknown key, {unknown[0]}.")
        if "model" in stored:
            stored = stored | {
                "model": {key: stored["model"][key] for key in stored["model"] if key not in NAMED_AGAIN}
            }
        store = ConfigStore.instance()
        store.store("schema", self._open_schema())
        store.store("stored", stored)
        own = [self.name] if self.name in self.loader.get_group_options("") else []
        layers = ["schema", "stored", "_self_", *own, {"launcher": None}, {"override hydra/job_logging": "none"}]
        store.store(ROOT, {"defaults": layers, "hydra": _FOLDERS | {"output_subdir": None}})

    def _open_schema(self) -> type:
        """Which `model.*` keys exist depends on the family, so while composing they are a plain dictionary.

        It starts empty, and so holds only what was asked for.
        """
        if not self.has_model:
            return self.schema
        model: Any = field(default_factory=dict)
        return make_dataclass(self.schema.__name__, [("model", dict[str, Any], model)], bases=(self.schema,))

    def parse(self, arguments: list[str], sweep: bool = False) -> list[Override]:
        """Every setting exists already, so a leading + changes nothing, and cannot smuggle in a misspelt key."""
        overrides = []
        for argument in arguments:
            key, equals, value = argument.partition("=")
            bare = key.lstrip("+")
            if not equals and not key.startswith("~"):
                raise UserError(f"Expected key=value, not {argument}.")
            if self.has_model and bare.startswith("model."):
                key = f"++{bare}"  # its family judges it later
            elif bare in self.keys or (bare.isidentifier() and (bundled("conf") / bare).is_dir()):
                key = bare
            elif not re.match(r"~|hydra[./]", bare) and bare not in self.loader.list_groups(""):
                raise self._unknown(bare)
            with self.explained():
                overrides.append(self._parse_one(key + equals, value, sweep))
        return overrides

    def _parse_one(self, prefix: str, value: str, sweep: bool) -> Override:
        """Hydra wants quotes around accents, brackets, = signs and names such as 1.50, all common in file names."""
        kind = self._type_of(prefix.removesuffix("="))
        is_text, names_files = kind in (str, str | None), kind is Files
        with suppress(HydraException):
            (override,) = self.parser.parse_overrides([prefix + value])
            if not (is_text or names_files) or override.is_sweep_override():
                return override
            parsed = override.value()
            names = parsed if names_files and isinstance(parsed, list) else [parsed]
            if all(isinstance(name, str | None) for name in names):
                return override
        if not is_text and value.startswith("[") and value.endswith("]"):
            value = f"[{_quoted(value[1:-1].split(','))}]"
        else:
            value = _quoted(value.split(",") if sweep else [value])
        return self.parser.parse_overrides([prefix + value])[0]

    def _type_of(self, key: str) -> Any:
        if key not in self.keys:  # as those of the model, which start with ++
            return str if key in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir") else None
        kind: Any = self.schema
        for name in key.split("."):
            kind = get_type_hints(kind)[name]
        return kind

    def refuse_lists(self, overrides: list[Override], advice: str) -> None:
        for override in overrides:
            if override.is_sweep_override():
                example = f"\"{override.key_or_group}='a,b'\""
                raise UserError(f"{override.input_line} lists several values. {advice}, or quote a comma: {example}.")

    def compose(self, overrides: list[Override]) -> DictConfig:
        """Hydra's own `hydra.*` settings included. Overrides that list several values are left out."""
        with self.explained():
            lines = [str(each.input_line) for each in overrides]
            composed = self.loader.load_configuration(ROOT, lines, RunMode.MULTIRUN)
        given = {each.key_or_group for each in overrides if not each.is_sweep_override() and each.value() is not None}
        if {"batch_size", "batch_tokens"} <= given:
            raise UserError("Give batch_size or batch_tokens, not both.")
        if "batch_size" in given:
            composed.batch_tokens = None  # a preset's would overrule it
        return composed

    def settings(self, composed: DictConfig) -> Any:
        """An instance of the schema that has passed its checks."""
        with self.explained():
            config: Any = OmegaConf.to_object(self.typed(composed))
        config.validate()
        return config

    def typed(self, composed: DictConfig) -> Any:
        """The command's own settings, with the defaults of the model's family filled in."""
        with self.explained():
            own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            defaults = self.defaults
            if self.has_model:
                defaults = OmegaConf.structured(self.schema)
                asked: Any = OmegaConf.to_container(own.model)
                own.model = model_settings({"family": DEFAULT_FAMILY.family} | asked)
                defaults.model = family_named(own.model.family)
            return OmegaConf.merge(defaults, own)

    def folder(self, composed: DictConfig, key: str) -> Path | None:
        """The folder that the user chose, if any."""
        with self.explained():
            chosen = str(OmegaConf.select(composed, key))
        return None if chosen == AUTOMATIC else Path(chosen).expanduser()

    def describe(self) -> str:
        """The groups and settings, for --help."""
        composed = self.compose([])
        groups = [group for group in composed.hydra.runtime.choices if not group.startswith("hydra/")]
        if "timeout_seconds" not in self.keys:
            groups.remove("launcher")
        lines = [f"  {group}={'|'.join(self.loader.get_group_options(group))}" for group in sorted(groups)]
        values = flatten(OmegaConf.to_container(self.typed(composed)))
        shown = {None: "null", True: "true", False: "false", "???": "(required)"}
        settings = [
            f"  {key}={shown.get(value, value) if isinstance(value, str | bool | None) else value}"
            for key, value in values.items()
        ]
        return "\n".join([*(["Presets:", *lines, ""] if lines else []), "Settings and their defaults:", *settings])

    def _unknown(self, key: str) -> UserError:
        groups = [group for group in self.loader.list_groups("") if group != "hydra"]
        close = [known for known in self.keys if known.endswith(f".{key}")]
        close = close or difflib.get_close_matches(key, self.keys + groups, n=1)
        hint = f"Did you mean {' or '.join(close)}?" if close else "--help lists the settings."
        return UserError(f"There is no setting {key}. {hint}")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Hydra's and OmegaConf's errors, without their internals."""
        try:
            yield
        except MissingConfigException as error:
            group, _, choice = (error.missing_cfg_file or "").rpartition("/")
            if (plugin := choice.partition("_")[0]) in PLUGINS:
                raise UserError(f"{group}={choice} needs a plugin: pip install {PLUGINS[plugin]}.") from error
            options = ", ".join(error.options or [])
            raise UserError(f"{group} must be one of {options}, not {choice}.") from error
        except MissingMandatoryValue as error:
            raise UserError(f"{error.full_key}= is required. --help lists the settings.") from error
        except yaml.YAMLError as error:
            raise UserError(f"A config file is not valid YAML: {error}") from error
        except (HydraException, OmegaConfBaseException) as error:
            cause = error.__cause__ or error.__context__ if isinstance(error, HydraException) else error
            if isinstance(cause, OmegaConfBaseException) and cause.full_key:
                raise UserError(f"{cause.full_key}: {str(cause).splitlines()[0]}.") from error
            raise UserError(str(error).strip().splitlines()[0]) from error
