"""Numbers with units, and the variables that all rows from xarray share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from math import isfinite
from typing import Any, Self

import numpy as np

from awkzarr._core.errors import listed, quoted
from awkzarr._core.layout.logical.base import COMPARISONS, Incompatible, LogicalType, Parameters
from awkzarr._core.layout.node import Kind, Path, comparable

# The parameters that store `Quantity` and `SharedVariables`.
UNITS = "awkzarr.units"
CALENDAR = "awkzarr.calendar"
#: For numbers that are stored packed: `[scale_factor, add_offset]`.
PACKING = "awkzarr.packing"
#: For numbers that are stored without a mask: the numbers that stand for a missing value.
MISSING = "awkzarr.missing"
#: For codes or bits: what they stand for, as an object with the attributes in `FLAG_ATTRIBUTES`.
FLAGS = "awkzarr.flags"
#: For rows from xarray: a digest of each variable that all rows share. The attrs hold the values.
SHARED = "awkzarr.shared"

#: The attributes of a CF variable that make up its type.
ATTRIBUTES = ("units", "calendar", "scale_factor", "add_offset", "_FillValue", "missing_value")
FLAG_ATTRIBUTES = ("flag_meanings", "flag_values", "flag_masks")

# The other names that the CF conventions have for some calendars.
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
# The operations that give a point on their operand's scale, as in "days since 2000-01-01".
_SAME_SCALE = frozenset({"floor", "round", "mean"})
# The operations whose operands must have the same units, which the result then has too.
_SAME_UNITS = _SAME_SCALE | {"+", "-", "%", "min", "max", "abs", "sum", "hypot"}
# The operations whose operands must have the same units, and whose result has none.
_UNITS_CANCEL = COMPARISONS | {"arctan2"}

# Pairs of a name from `FLAG_ATTRIBUTES` and the items of that attribute.
_Flags = tuple[tuple[str, tuple[Any, ...]], ...]


def _items(attribute: Any) -> tuple[Any, ...]:
    """Return the words or numbers in an attribute. Some files spell numbers, as in "0, 1"."""
    found: list[Any] = []
    for one in np.ravel(np.array(attribute, object)).tolist():
        if isinstance(one, int | float) and isfinite(one):
            found.append(one)
        else:
            text = one.decode(errors="replace") if isinstance(one, bytes) else str(one)
            words = text.replace(",", " ").split()
            found += [int(word) if re.fullmatch("-?[0-9]{1,20}", word) else word for word in words]
    return tuple(found)


def _flags(attributes: object) -> _Flags:
    """Return the flags in a variable's attributes, sorted, so that equal sets compare equal."""
    if not isinstance(attributes, Mapping) or "flag_meanings" not in attributes:
        return ()
    given = {key: _items(attributes[key]) for key in FLAG_ATTRIBUTES if key in attributes}
    given["flag_meanings"] = tuple(map(str, given["flag_meanings"]))
    if given.keys() > {"flag_meanings"} and len(set(map(len, given.values()))) == 1:
        flags = zip(*given.values(), strict=True)
        ordered = sorted(flags, key=lambda flag: [(type(x) is str, x) for x in flag[::-1]])
        given = dict(zip(given, zip(*ordered, strict=True), strict=False))
    return tuple(given.items())


def _differing_flags(ours: _Flags, theirs: _Flags) -> str:
    """Name the flags that only one side has, as in `"0 clear" against "0 cloud"`."""
    a, b = (
        [" ".join(map(str, flag[::-1])) for flag in zip_longest(*dict(one).values(), fillvalue="?")]
        for one in (ours, theirs)
    )
    only = [flag for flag in a if flag not in b] or a, [flag for flag in b if flag not in a] or b
    return " against ".join(listed(flags, 4) for flags in only)


@dataclass(frozen=True)
class Quantity(LogicalType):
    """Numbers as the CF conventions describe them."""

    units: str | None = None
    #: The calendar of units such as "days since 2000-01-01". None means the standard calendar.
    calendar: str | None = None
    #: `(scale_factor, add_offset)`: the quantity is `stored * scale_factor + add_offset`.
    packing: tuple[float, float] | None = None
    #: The numbers in `_FillValue` and `missing_value`, ascending, but for NaN, which needs no mark.
    missing: tuple[float, ...] = ()
    #: What the numbers stand for, if they are codes or bits, as those of a NetCDF enum are.
    flags: _Flags = ()

    keys = (UNITS, CALENDAR, PACKING, MISSING, FLAGS)
    stored_as = Kind.NUMBER
    describes_items = True
    replaces_type_name = False

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        units, calendar = (parameters.get(key) for key in (UNITS, CALENDAR))
        packing = None
        match parameters.get(PACKING):
            case [int() | float() as scale, int() | float() as offset]:
                packing = float(scale), float(offset)
        marks = marks if isinstance(marks := parameters.get(MISSING), list) else []
        found = cls(
            None if units is None else str(units),
            calendar if isinstance(calendar, str) else None,
            packing,
            tuple(sorted({one for one in marks if type(one) in (int, float) and isfinite(one)})),
            _flags(parameters.get(FLAGS)),
        )
        return None if found == cls() else found

    @classmethod
    def of_attributes(cls, attributes: Mapping[Any, Any]) -> Self | None:
        """Return the type that a CF variable's attributes state, or None for plain numbers."""
        units = attributes.get("units")
        packing = comparable([attributes.get("scale_factor", 1), attributes.get("add_offset", 0)])
        marks = (np.ravel(attributes.get(key, ())) for key in ("_FillValue", "missing_value"))
        return cls.of(
            {
                UNITS: units if isinstance(units, str) else None,
                CALENDAR: attributes.get("calendar"),
                PACKING: None if packing == [1, 0] else packing,
                MISSING: [one for some in marks for one in some.tolist()],
                FLAGS: attributes,
            }
        )

    def attributes(self) -> dict[str, Any]:
        """Return the attributes of a CF variable of this type."""
        scale, offset = self.packing or (1, 0)
        packing = None if scale == 1 else scale, offset or None
        fill, *others = self.missing or (None,)
        stated = self.units, self.calendar, *packing, fill, others or None
        found = {key: one for key, one in zip(ATTRIBUTES, stated, strict=True) if one is not None}
        return found | self._flag_attributes()

    def _flag_attributes(self) -> dict[str, Any]:
        return {
            key: " ".join(items) if key == "flag_meanings" else list(items)
            for key, items in self.flags
        }

    def parameters(self) -> dict[str, Any]:
        lists = (list(one) if one else None for one in (self.packing, self.missing))
        stated = self.units, self.calendar, *lists, self._flag_attributes() or None
        return {key: one for key, one in zip(self.keys, stated, strict=True) if one is not None}

    def __str__(self) -> str:
        words = [self.units] if self.units else []
        words += [f"{self.calendar} calendar"] if self.calendar else []
        words += ["times {!r} plus {!r}".format(*self.packing)] if self.packing else []
        words += [f"{one!r} for missing" for one in self.missing[:3]]
        words += ["flags"] if self.flags else []
        return ", ".join(words) or "no units"

    def for_plain_values(self) -> Self:
        """Give plain numbers the column's type. In a packed column they count as already packed."""
        return self

    def _difference(self, other: "Quantity") -> str | None:
        """Say why one number would mean different things in two types; None if it would not."""
        if None not in (self.units, other.units) and self.units != other.units:
            return f"Their units are {quoted(str(self.units))} and {quoted(str(other.units))}"
        ours, theirs = ((one.calendar or "standard").lower() for one in (self, other))
        if _CALENDARS.get(ours, ours) != _CALENDARS.get(theirs, theirs):
            return f"Their calendars are {quoted(ours)} and {quoted(theirs)}"
        if self.packing != other.packing:
            a, b = (one.packing or (1.0, 0.0) for one in (self, other))
            return f"Their scale_factor and add_offset are {a} and {b}"
        return None

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Give plain numbers the units of the other side.

        They cannot join packed numbers, since nothing says whether they are packed too.
        """
        if unknown := set(new.missing if new else ()) - set(old.missing if old else ()):
            raise Incompatible(
                f"Only the new rows have {min(unknown)!r} as a _FillValue or a missing_value. Open "
                "all inputs with mask_and_scale=True."
            )
        if old is None or new is None:
            if (stated := old or new) and stated.packing:
                raise Incompatible(
                    f"Only the {'old' if old else 'new'} rows have a scale_factor or an "
                    "add_offset. Open all inputs with the same mask_and_scale."
                )
            return stated
        if difference := old._difference(new):
            raise Incompatible(f"{difference}; convert the new rows.")
        if old.flags and new.flags and old.flags != new.flags:
            raise Incompatible(
                f"Their flag_values and flag_meanings, or enums, differ: "
                f"{_differing_flags(old.flags, new.flags)}. Give the new rows the old codes, "
                "or leave the column out."
            )
        units = new.units if old.units is None else old.units
        return replace(old, units=units, flags=old.flags or new.flags)

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        """Never convert units. A product has no units, as `km * 1000` may be meant as metres."""
        if operation in ("sin", "cos", "tan") and (self.units or "").lower().startswith("deg"):
            raise Incompatible(
                f"{operation} takes radians, and this is in {quoted(str(self.units))}. Multiply it "
                "by 0.017453292519943295, which is pi / 180"
            )
        if operation not in _UNITS_CANCEL | _SAME_UNITS:
            return None
        if isinstance(other, Quantity) and (difference := self._difference(other)):
            raise Incompatible(f"{difference}. Multiply one by the factor that converts it")
        loses_epoch = " since " in (self.units or "") and operation not in _SAME_SCALE
        is_point = self.packing or loses_epoch
        if operation in _UNITS_CANCEL or (is_point and operation not in ("min", "max")):
            return None
        if (self.missing or self.flags) and operation not in ("min", "max"):
            return self.of(replace(self, missing=(), flags=()).parameters())
        return self


@dataclass(frozen=True)
class SharedVariables(LogicalType):
    """Rows from xarray that all share some variables, such as the depths of a fixed grid."""

    #: The name of each variable, with a digest of its values.
    digests: tuple[tuple[str, Any], ...]

    keys = (SHARED,)
    stored_as = Kind.RECORD
    survives_arithmetic = True
    replaces_type_name = False

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        found = parameters.get(SHARED)
        return cls(tuple(comparable(found).items())) if found and isinstance(found, dict) else None

    def parameters(self) -> dict[str, Any]:
        return {SHARED: dict(self.digests)}

    def __str__(self) -> str:
        return "rows that share variables"

    def needs_field(self, path: Path) -> bool:
        return False

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        known = dict(old.digests if old else ())
        for name, digest in new.digests if new else ():
            if known.get(name) != digest:
                raise Incompatible(
                    f"The new rows share other values of the variable {quoted(str(name))}, and a "
                    "dataset keeps only one set. In xarray, make it a data variable along the "
                    "rows' dimension in all inputs, or leave it out with drop_vars."
                )
        return old
