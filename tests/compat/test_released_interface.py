"""Every name, argument and flag that the first release offered is still there. New ones may be added."""

import argparse
import dataclasses
import inspect
import json
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import Mock

import pytest

from radscribe.cli import main
from radscribe.training.recipe_files import RECIPES, load_recipe
from radscribe.training.sweeps import EXPERIMENTS

RELEASED = json.loads(Path(__file__).with_name("interface-v1.json").read_text())
COLLECTING = ("VAR_POSITIONAL", "VAR_KEYWORD")


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_call_takes_its_released_arguments(name):
    thing, then = resolve_name(name), RELEASED["signatures"][name]
    if then is None:
        assert issubclass(thing, ValueError)
        return
    now = inspect.signature(thing).parameters
    for place, (argument, kind, *default) in enumerate(then):
        if kind in COLLECTING:
            assert kind in {parameter.kind.name for parameter in now.values()}
            continue
        assert now[argument].kind.name in (kind, "POSITIONAL_OR_KEYWORD")
        assert kind == "KEYWORD_ONLY" or list(now).index(argument) == place
        assert default in ([], [repr(now[argument].default)])
    added = [parameter for key, parameter in now.items() if key not in {argument for argument, *_ in then}]
    assert all(each.kind.name in COLLECTING or each.default is not each.empty for each in added)


@pytest.mark.parametrize("name", RELEASED["fields"])
def test_a_config_keeps_its_fields_and_defaults(name):
    config, then = resolve_name(name)(), RELEASED["fields"][name]
    assert {key: getattr(config, key) for key in then} == then


def test_an_explanation_keeps_its_fields():
    for name, fields in RELEASED["explanation"].items():
        now = dataclasses.fields(resolve_name(f"radscribe.inference.explanations:{name}"))
        assert set(fields) <= {field.name for field in now}


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_arguments_and_flags(command, monkeypatch):
    parse = Mock(side_effect=SystemExit)
    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", lambda parser, *_: parse(parser))
    with pytest.raises(SystemExit):
        main([])
    parser = parse.call_args.args[0]
    for word in command.split()[1:]:
        parser = next(a for a in parser._actions if isinstance(a, argparse._SubParsersAction)).choices[word]
    actions = [action for action in parser._actions if not isinstance(action, argparse._SubParsersAction)]
    now = {f"argument {place}": a for place, a in enumerate(a for a in actions if not a.option_strings)}
    now |= {flag: action for action in actions for flag in action.option_strings}

    for flag, then in RELEASED["commands"][command].items():
        action = now[flag]
        assert (action.nargs, action.default) == (then["nargs"], then["default"]), flag
        assert action.required <= then["required"], flag
        assert action.choices is None or set(then["choices"]) <= set(action.choices), flag
    assert not [flag for flag, action in now.items() if action.required and flag not in RELEASED["commands"][command]]


def test_recipes_experiments_and_recipe_keys_keep_their_names():
    assert set(RELEASED["recipes"]) <= RECIPES.keys() and set(RELEASED["experiments"]) <= EXPERIMENTS.keys()
    assert len(attrgetter(*RELEASED["recipe_keys"])(load_recipe("adcnet-iu"))) > 60
