"""Writes api.md, from the docstrings of the public names, and settings.md, in docs/reference.

With --check it writes nothing, and fails if a page is out of date. Either way it fails if a
function, class or method has no docstring, or if a docstring does not explain an argument.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path

import griffe

import evalflow
from evalflow.settings import SETTINGS, EvaluationArguments, RunArguments, Setting

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "reference" / "api.md"
INTRODUCTION = """\
# API reference

Every name here imports from `evalflow`. `make docs` writes this page from the docstrings."""
SETTINGS_INTRODUCTION = """\
# Settings

An evaluation's arguments hold for all of its runs. A keyword of `run()`, a flag or a deployment's
parameter replaces one for a single run. `make docs` writes this page from `evalflow/settings.py`.

"Taken by" lists `Evaluation()`, `run()` and `arun()`, a deployment, and a comparison of variants.
A setting that is "restored" carries over to [a resume](running.md#resuming) that does not give it.
`filter`, `cases` and `limit` do so only with a `sample`.

| setting | flag | default | meaning | taken by | restored |
|---|---|---|---|---|---|"""
# A module's subpackage decides under which heading its names stand.
HEADINGS = {
    "Evaluations": ("evaluation", "prebuilt", "settings", "engine", "gate", "datasets"),
    "Studies": ("studies",),
    "Subjects": ("subjects", "tracing", "execution"),
    "Scorers": ("scorers",),
    "Judges": ("judges",),
    "Metrics": ("metrics",),
    "Records and errors": (),
}
ARGUMENT_SECTIONS = ("parameters", "other parameters", "attributes")


def parameters(item: griffe.Object) -> dict[str, str]:
    """Each parameter as a signature shows it, by name."""
    if item.is_class and "__init__" not in item.all_members:  # a pydantic model or an enum
        return {
            name: name if field.value is None else f"{name}=..."
            for name, field in members(item, inherited=True).items()
            if field.is_attribute and field.annotation and "instance-attribute" in field.labels
            if "property" not in field.labels
        }
    shown, starred = {}, False
    for each in item.parameters:
        star = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        text = star + each.name + ("" if star or each.default is None else f"={each.default}")
        if each.kind.value == "keyword-only" and not starred:
            text = f"*, {text}"
        starred = starred or text.startswith("*")
        if each.name not in ("self", "cls"):
            shown[each.name] = text
    return shown


def members(item: griffe.Class, *, inherited: bool = False) -> dict[str, griffe.Object]:
    """Its public members. Unless `inherited`, without those that a public base class lists."""
    found: dict[str, griffe.Object] = {}
    for owner in reversed([item, *item.mro()]):
        for name, each in owner.members.items():
            # An override without a docstring has that of the member which it overrides.
            if name[0] != "_" and not each.is_alias and (each.docstring or name not in found):
                found[name] = each
    bases = [base for base in item.mro() if base.name in item.package.exports and not inherited]
    listed = {name for base in bases for name in base.all_members}
    return {name: each for name, each in found.items() if name not in listed}


def sections(item: griffe.Object) -> list[griffe.DocstringSection]:
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    return item.docstring.parse("google", **options) if item.docstring else []


def faults(item: griffe.Object, name: str) -> Iterator[str]:
    where = f"{item.filepath.relative_to(ROOT)}: {name}"
    if not item.docstring:
        yield f"{where} has no docstring"
    if item.is_attribute:
        return
    inherits_arguments = item.is_class and "__init__" not in item.members
    explained = {
        word.strip("* ")
        for owner in [item, *(item.mro() if inherits_arguments else ())]
        for section in sections(owner)
        if section.kind.value in ARGUMENT_SECTIONS
        for entry in section.value
        for word in entry.name.split(",")
    }
    if item.is_class:
        explained |= {key for key, each in members(item, inherited=True).items() if each.docstring}
        for key, each in members(item).items():
            if each.is_function or "property" in each.labels:
                yield from faults(each, f"{name}.{key}")
    named = [key for key, shown in parameters(item).items() if not shown.startswith("**")]
    if missing := [key for key in named if key not in explained]:
        yield f"{where} does not explain {', '.join(missing)}"


def one_line(text: str) -> str:
    return " ".join(text.split())


def prose(section: griffe.DocstringSection) -> str:
    kind = section.kind.value
    if kind == "text":
        return section.value
    if kind == "examples":
        return "\n\n".join(f"```\n{text}\n```" for _, text in section.value)
    if kind == "admonition":
        text = section.value.contents
        if section.value.kind != "example":
            return f"{section.title}: {text}"
        if "```" in text:
            return text
        if "`" in text.strip("`") or text.startswith("`") != text.endswith("`"):
            return f"Example: {text}"  # a sentence with code in it
        return f"```py\n{text.strip('`')}\n```"
    if kind in ARGUMENT_SECTIONS:
        return "\n".join(f"- `{each.name}`: {one_line(each.description)}" for each in section.value)
    if kind == "raises":
        return "\n\n".join(
            f"Raises `{each.annotation}`: {one_line(each.description)}" for each in section.value
        )
    return f"{kind.capitalize()}: {' '.join(one_line(each.description) for each in section.value)}"


def signature(item: griffe.Object, name: str) -> str:
    shown = [part for text in parameters(item).values() for part in re.split(r"(?<=^\*), ", text)]
    call = f"{'await ' * ('async' in item.labels)}{name}"
    returns = f" -> {item.returns}" if item.is_function and item.returns else ""
    if len(line := f"{call}({', '.join(shown)}){returns}") > 100:
        line = f"{call}(\n" + "".join(f"    {each},\n" for each in shown) + f"){returns}"
    return f"```\n{line}\n```"


def entry(item: griffe.Object, name: str, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if item.is_function or (item.is_class and parameters(item)):
        yield signature(item, name)
    # The manual's `python` blocks are run as tests, and its `py` blocks are fragments.
    yield from (re.sub(r"```python\b", "```py", prose(each)) for each in sections(item))
    if item.is_class:
        own = members(item)
        if attributes := [each for each in own.values() if each.is_attribute and each.docstring]:
            yield "\n".join(f"- `.{a.name}`: {one_line(a.docstring.value)}" for a in attributes)
        for method in (each for each in own.values() if each.is_function):
            yield from entry(method, f"{name}.{method.name}", level + 1)


def exported(module: griffe.Module, prefix: str = "") -> Iterator[tuple[str, griffe.Object]]:
    """Each public name and what it stands for. A public module gives its own names."""
    for name in sorted(module.exports, key=str.lower):
        item = module[name].final_target if module[name].is_alias else module[name]
        if not item.is_module:
            yield prefix + name, item
        elif name in item.members:  # a function whose module has the same name
            yield prefix + name, item[name]
        else:
            yield from exported(item, f"{name}.")


def link(name: str) -> str:
    return f"[`{name}`](#{name.lower().replace('.', '')})"


def heading(item: griffe.Object, name: str) -> str:
    subpackage = name.split(".")[0] if "." in name else item.path.split(".")[1]
    return next(title for title, where in HEADINGS.items() if subpackage in where or not where)


def settings_row(setting: Setting) -> str:
    offer = setting.offer
    flags = [setting.flag, setting.negative_flag, offer.variable] if offer else []
    takers = {
        "evaluation": setting.name in [each.name for each in fields(EvaluationArguments)],
        "run": setting.name in [each.name for each in fields(RunArguments)],
        "deployment": offer and offer.deployment,
        "comparison": offer and offer.compare,
    }
    cells = [
        f"`{setting.name}`",
        ", ".join(f"`{flag}`" for flag in flags if flag),
        "required" if setting.default is MISSING else f"`{setting.default!r}`",
        setting.help,
        ", ".join(name for name, takes in takers.items() if takes),
        "yes" if offer and offer.restored else "",
    ]
    return f"| {' | '.join(cells)} |"


def settings_page() -> str:
    """What only an evaluation takes comes first, and then the flags under their headings."""
    rows = sorted(
        SETTINGS.values(),
        key=lambda each: (each.offer.group if each.offer else "", hasattr(RunArguments, each.name)),
    )
    return "\n".join([SETTINGS_INTRODUCTION, *map(settings_row, rows), ""])


def main() -> int:
    package = griffe.load("evalflow", search_paths=[ROOT], allow_inspection=False)
    package.exports = evalflow.__all__  # read from the stub when evalflow is imported
    public = dict(exported(package))
    parts = [INTRODUCTION]
    for title in HEADINGS:
        chosen = {name: item for name, item in public.items() if heading(item, name) == title}
        parts += [f"## {title}", ", ".join(map(link, chosen))]
        parts += [part for name, item in chosen.items() for part in entry(item, name, 3)]
    text = "\n\n".join(parts) + "\n"
    found = [fault for name, item in public.items() for fault in faults(item, name)]
    for page, content in {PAGE: text, PAGE.with_name("settings.md"): settings_page()}.items():
        if "--check" not in sys.argv:
            page.write_text(content, encoding="utf-8")
        elif page.read_text(encoding="utf-8") != content:
            found.append(f"{page.relative_to(ROOT)} is out of date. Run `make docs`.")
    print(*found, sep="\n", end="\n" * bool(found), file=sys.stderr)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
