"""Holds that the docstring of every public name explains its arguments."""

import dataclasses
import inspect
import re

import pytest

import aiinfra_data
import aiinfra_data.torch
import aiinfra_data.vision

PUBLIC = {
    name: getattr(module, name)
    for module in (aiinfra_data, aiinfra_data.torch, aiinfra_data.vision)
    for name in module.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_explains_each_argument_by_name(name):
    item = PUBLIC[name]
    assert item.__doc__
    text = item.__doc__
    if inspect.isclass(item):
        # A dataclass without a docstring is given its signature as one.
        assert not text.startswith(f"{name}(")
        # The arguments are explained by the class that defines them.
        owner = next(base for base in item.__mro__ if "__init__" in vars(base))
        text = f"{owner.__doc__}\n{owner.__init__.__doc__}"
    explained = {*re.findall(r"`\**(\w+)[`=]", text), *re.findall(r"^\s*\**(\w+): \S", text, re.M)}
    if dataclasses.is_dataclass(item):
        explained.update(re.findall(r'^    (\w+): .*\n    """', inspect.getsource(item), re.M))
    assert [argument for argument in inspect.signature(item).parameters if argument not in explained] == []
