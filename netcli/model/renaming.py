"""Giving the tensors of someone else's file the names that a net's layers have."""

import re
from collections.abc import Collection, Mapping

from netcli.engine.network import dotted
from netcli.errors import NetcliError, listed, quoted
from netcli.layers.base import Layer
from netcli.layers.recurrent import Recurrent

# What DataParallel and torch.compile put ahead of every name.
_WRAPPERS = ("module", "_orig_mod")
_STACKED = re.compile(r"(?:(.+)\.)?((?:weight|bias)_[ih]h)_l([0-9]{1,4})(_reverse)?")


def new_names(
    names: Collection[str], rules: Mapping[str, str], layers: Mapping[str, Layer], file: str
) -> dict[str, str]:
    """For each name in the file, that in a net with these `layers`, which are in order."""
    renamed = _by_rules(_unwrapped(names, layers), rules, file)
    unstacked = _unstacked(renamed.values(), layers)
    sources: dict[str, str] = {}
    for name, new in renamed.items():
        new = unstacked.get(new, new)
        if sources.setdefault(new, name) != name:
            message = f"both {quoted(sources[new])} and {quoted(name)} would become {quoted(new)}."
            raise NetcliError(f"{message} Rename one to something else.", file)
    return {name: new for new, name in sources.items()}


def _unwrapped(names: Collection[str], layers: Mapping[str, Layer]) -> dict[str, str]:
    result, own = {name: name for name in names}, {name.partition(".")[0] for name in layers}
    while len(firsts := {name.partition(".")[0] for name in result.values()}) == 1:
        if firsts.pop() not in set(_WRAPPERS) - own:
            break
        result = {name: rest.partition(".")[2] for name, rest in result.items()}
    return result


def _by_rules(unwrapped: dict[str, str], rules: Mapping[str, str], file: str) -> dict[str, str]:
    """Each name takes the first rule that fits it, with or without its wrappers."""
    renamed: dict[str, str] = {}
    for old, new in rules.items():
        rule, count = quoted(f"{old}={new}"), len(renamed)
        old, (start, *pieces) = old.strip("."), new.strip(".").split("*")
        if len(pieces) > old.count("*"):
            raise NetcliError(f"--rename {rule} has a * on the right with none to copy. Remove it.")
        prefix = "(.*?)".join(map(re.escape, old.split("*"))) + r"(?:\.|$)" * bool(old)
        for name, bare in unwrapped.items():
            if name not in renamed and (match := re.match(prefix, bare) or re.match(prefix, name)):
                filled = start + "".join(map(str.__add__, match.groups(), pieces))
                renamed[name] = dotted(filled, match.string[match.end() :])
        if len(renamed) == count:
            raise NetcliError(
                f"--rename {rule} renames none of its tensors ({listed(unwrapped)}). Give the "
                "start of a name, up to a dot, with * for any text. A name is changed only once.",
                file,
            )
    return unwrapped | renamed


def _unstacked(names: Collection[str], layers: Mapping[str, Layer]) -> dict[str, str]:
    """The levels of each nn.LSTM or nn.GRU go to as many layers in a row, if the net has them.

    If it has not, all go to the first, which they give its depth.
    """
    stacks: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(_STACKED.fullmatch, names)):
        stacks.setdefault(match[1] or "", []).append(match)
    recurrent = {name: layer for name, layer in layers.items() if isinstance(layer, Recurrent)}
    result = {}
    for stack, matches in stacks.items():
        takers: list[str] = []
        for name in recurrent:
            if name in stacks and name != stack:
                if takers:
                    break
            elif takers or not stack or f"{name}.".startswith(f"{stack}."):
                takers.append(name)
        depth = 1 + max(int(match[3]) for match in matches)
        is_spread = len(takers) >= depth and (recurrent[takers[0]].depth or 1) == 1
        for match in matches if takers else ():
            position, level = (int(match[3]), "0") if is_spread else (0, match[3])
            result[match[0]] = f"{takers[position]}.{match[2]}_l{level}{match[4] or ''}"
    return result
