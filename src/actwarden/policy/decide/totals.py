"""The running sums behind the `total` matcher."""

import decimal
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from actwarden.policy.matching import contents, interruption
from actwarden.policy.matching.folding import folded_argument
from actwarden.policy.matching.matchers import Certainty

MAX_GROUPS = 10_000

_UNKNOWN = Decimal("Infinity")
_EVERY_GROUP = ""
# Not the application's own context, which may round down or trap.
_ARITHMETIC = decimal.Context(prec=250, rounding=decimal.ROUND_CEILING, traps=[])


@dataclass(slots=True)
class RunningSums:
    """One session's, as plain data. An account is one argument of one rule."""

    sums: dict[str, dict[str, Decimal]] = field(default_factory=dict)
    """By account and by group. What has no group of its own counts against every group."""

    def is_full(self, account: str) -> bool:
        return len(self.sums.get(account, ())) >= MAX_GROUPS

    def stays_within(
        self, account: str, amounts: Sequence[object], group: str | None, bound: object
    ) -> Certainty:
        sums, amount = self.sums.get(account, {}), _sum_of(amounts)
        if amount is None or group is None or (group not in sums and self.is_full(account)):
            return None
        total = _added([amount, *(sums.get(each, Decimal(0)) for each in {group, _EVERY_GROUP})])
        return None if total.is_infinite() else total <= Decimal(str(bound))

    def add(self, account: str, amounts: Sequence[object], group: str | None) -> None:
        """For an admitted call. An amount that cannot be judged leaves its group's sum unknown."""
        sums, amount = self.sums.setdefault(account, {}), _sum_of(amounts)
        if group is None or (group not in sums and self.is_full(account)):
            group = _EVERY_GROUP
        sums[group] = _added([sums.get(group, Decimal(0)), _UNKNOWN if amount is None else amount])


def group_of(values: Sequence[object] | None) -> str | None:
    """For the `per` argument, or for None if there is no `per`. None if it cannot be told.

    Spellings that a tool may take for the same are one group: "A7" and " a7", or 7 and "07".
    """
    if values is None:
        return _EVERY_GROUP
    text = contents.text_of(values[0]) if len(values) == 1 else None
    if not (near := text and folded_argument(text)):
        return None
    if (number := _ARITHMETIC.create_decimal(near.replace("_", ""))).is_finite():
        near = str(_ARITHMETIC.normalize(number) or 0)
    return hashlib.blake2b(near.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _sum_of(amounts: Sequence[object]) -> Decimal | None:
    """None unless each, or each item of a list, is a number that is not negative."""
    numbers = []
    for amount in amounts:
        for each in amount if isinstance(amount, list | tuple) and amount else [amount]:
            interruption.check()
            number = contents.decimal_of(each)
            if number is None or number < 0:
                return None
            numbers.append(number)
    return _added(numbers)


def _added(numbers: Sequence[Decimal]) -> Decimal:
    with decimal.localcontext(_ARITHMETIC):
        return sum(numbers, Decimal(0))
