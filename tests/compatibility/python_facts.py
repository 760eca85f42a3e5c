"""The facts about the Python package's public names. Griffe reads them from the sources, so PyTorch is not needed."""

import griffe

from records import REQUIRED, Fact
from toolchain import ROOT

MODULES = ["anyccl", "anyccl.torch", "anyccl.triton"]
# Only PyTorch calls this class's methods, and PyTorch decides their signatures.
RECORDED_BY_NAME_ONLY = ["anyccl.torch.ProcessGroupAnyccl"]
Kind = griffe.ParameterKind


def is_public(name):
    return not name.startswith("_") or (name.startswith("__") and name not in ("__slots__", "__module__", "__reduce__"))


def function_facts(name, function, is_method):
    parameters = list(function.parameters)[is_method and "staticmethod" not in function.labels :]
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind in (Kind.var_positional, Kind.var_keyword):
            yield Fact(name, "*" if parameter.kind == Kind.var_positional else "**", "takes any further arguments")
        elif is_public(parameter.name):
            # Callers cannot see the name of a parameter that they may only give by position.
            member = f"argument {position}" if parameter.kind == Kind.positional_only else parameter.name
            yield Fact(name, member, REQUIRED if parameter.required else f"defaults to {parameter.default}")
            if parameter.kind != Kind.keyword_only:
                yield Fact(name, member, f"may be given as argument {position}")
            if parameter.kind != Kind.positional_only:
                yield Fact(name, member, "may be given by name")


def class_facts(name, class_):
    for ancestor in [class_, *class_.mro()]:
        bases = [str(base).rpartition(".")[2] for base in ancestor.bases]
        yield from (Fact(name, "-", f"derives from {base}") for base in bases if is_public(base))
    if "NamedTuple" in map(str, class_.bases):
        yield from (Fact(name, field, f"is item {index}") for index, field in enumerate(class_.attributes))
    for member, value in class_.all_members.items():
        # Users construct only the errors. The package's functions make all other objects.
        if is_public(member) and (member != "__init__" or name.endswith("Error")):
            yield from facts_of(f"{name}.{member}", value, is_method=True)


def facts_of(name, value, is_method=False):
    yield Fact(name, "-", f"is a public {value.kind.value}")
    if value.is_function:
        yield from function_facts(name, value, is_method)
    elif value.is_class and name not in RECORDED_BY_NAME_ONLY:
        yield from class_facts(name, value)
    elif value.is_attribute and "writable" in value.labels:
        yield Fact(name, "-", "may be assigned to")


def python_facts():
    package = griffe.load("anyccl", search_paths=[ROOT / "python"], allow_inspection=False)
    facts = set(facts_of("anyccl.__version__", package["__version__"]))
    for path in MODULES:
        module = package.modules_collection[path]
        for name in module.exports:
            facts |= set(facts_of(f"{path}.{name}", module[name]))
    return facts
