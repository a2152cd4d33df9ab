"""Labels that a person would call the same: 1 and 1.0, true and TRUE, billing and Billing."""

import logging
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from amxsmall.rows.fields import fold

log = logging.getLogger(__name__)


def respellings(found: Iterable[Any], known: Iterable[Any]) -> dict[Any, Any]:
    """For each label that is not known but can mean only one that is, that one. Warns of the rest."""
    known = set(known)
    unknown = sorted(set(found) - known, key=str)
    meant = _meant(unknown, known)
    if meant:
        name = next(iter(meant))
        log.info("Labels read as the model spells them, such as %r as %r: %d.", name, meant[name], len(meant))
    if unseen := [name for name in unknown if name not in meant]:
        log.warning("Labels that training never saw, such as %r: %d.", unseen[0], len(unseen))
    return meant


def known_spellings(found: Collection[Any], known: Iterable[Any]) -> dict[Any, Any]:
    """As `respellings`, for rows to learn from. Two spellings that both occur in those stay two labels."""
    known = set(known)
    return {name: x for name, x in _meant(set(found) - known, known).items() if x not in found}


def warn_of_near_duplicates(names: Iterable[str]) -> None:
    """They are not merged, since 1.1 and 1.10, or US and us, may really differ."""
    if groups := [group for group in _by_meaning(set(names)).values() if len(group) > 1]:
        log.warning("%r and %r count as different labels (%d like this).", *groups[0][:2], len(groups))


def _meant(unknown: Collection[Any], known: Iterable[Any]) -> dict[Any, Any]:
    groups = _by_meaning(known) if unknown else {}
    return {name: group[0] for name in unknown if len(group := groups.get(_meaning(name), [])) == 1}


def _by_meaning(names: Iterable[Any]) -> dict[Hashable, list[Any]]:
    groups = defaultdict(list)
    for name in sorted(names, key=str):
        groups[_meaning(name)].append(name)
    return groups


def _meaning(name: Any) -> Hashable:
    text = fold(str(name))
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    return text.removesuffix(".")
