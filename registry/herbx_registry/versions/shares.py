"""A library's error rates, one for each claim and rival, and which of them chance cannot explain.

Sixty claims have 3,540 miss rates, and in a good library a few lie over the limit by chance. So the
more figures of a kind there are, the further one must be over to count (Bonferroni's correction). A
figure that stands alone, on enough pieces, is taken as it is.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from herbx_base.chance import chance_of_at_least
from herbx_base.phrases import Phrase, phrase
from herbx_protocol.verdicts import ErrorCounts, Rate

RISK = 0.05
"""At most this often does chance alone fault some figure of one kind."""
GOOD = 2 / 3
"""A true rate of this part of its limit is good, and must get through among many figures."""


class Share(NamedTuple):
    wrong: int
    total: int

    @property
    def rate(self) -> float:
        return self.wrong / self.total

    @property
    def phrase(self) -> Phrase:
        return phrase("gate-counted", share=self.rate, wrong=self.wrong, total=self.total)


class Where(NamedTuple):
    """What a share is of. An empty `rival` or `claim` stands for all of them together."""

    rate: Rate
    group: str = ""
    claim: str = ""
    rival: str = ""

    @property
    def kind(self) -> tuple[bool, bool]:
        return bool(self.claim), bool(self.rival)

    def naming(self, share: Share, groups: Mapping[str, Phrase]) -> Phrase:
        """`groups` has words for those whose names are ours."""
        figure = share.phrase
        if self.rival:
            figure = phrase("gate-of-rival", figure=figure, claim=self.claim, rival=self.rival)
        elif self.claim and self.rate == "missed":
            figure = phrase("gate-of-rivals", figure=figure, claim=self.claim)
        elif self.claim:
            figure = phrase("gate-of-claim", figure=figure, claim=self.claim)
        elif self.rate == "missed":
            figure = phrase("gate-of-all-rivals", figure=figure)
        else:
            figure = phrase("gate-of-all-claims", figure=figure)
        group = groups.get(self.group, self.group)
        return phrase("gate-in-group", figure=figure, group=group) if group else figure


Shares = dict[Where, Share]


def shares_of(
    rate: Rate, counts: Mapping[str, ErrorCounts], whole: Mapping[str, ErrorCounts], group: str = ""
) -> Shares:
    """From each claim's `counts` in a group. A rival that is not rated in `whole` is left out.

    Sums are figures too, since they show a fault that is spread too thinly to see in any one part.
    Referrals are of genuine pieces, which 59 easy rivals would otherwise hide.
    """
    found: Shares = {}
    of_claims = []
    for claim, each in counts.items():
        genuine, rated = each.of_authentic, whole[claim].rated_rivals
        if rate == "missed":
            parts = {
                Where(rate, group, claim, rival): Share(its.authentic, its.total)
                for rival, its in each.by_rival.items()
                if rival in rated
            }
        else:
            wrong = genuine.refer if rate == "referred" else genuine.counterfeit
            parts = {Where(rate, group, claim): Share(wrong, genuine.total)}
        found |= parts
        if (summed := _sum(list(parts.values()))).total:
            of_claims.append(summed)
        if len(parts) > 1:
            found[Where(rate, group, claim)] = summed
    if len(of_claims) > 1:
        found[Where(rate, group)] = _sum(of_claims)
    return {where: share for where, share in found.items() if share.total}


def over_limit(shares: Shares, limit: float, enough: int) -> list[Where]:
    """On fewer than `enough` pieces, a share's lower confidence bound must be over the limit."""
    alike = Counter(where.kind for where in shares)

    def is_over(share: Share, figures: int) -> bool:
        if share.total < enough:
            return chance_of_at_least(*share, limit) * figures < RISK
        return chance_of_at_least(*share, limit * GOOD) * (figures - 1) < RISK

    above = {w: each for w, each in shares.items() if each.total and each.rate > limit}
    return [w for w, each in above.items() if is_over(each, alike[w.kind])]


def worse(new: Shares, old: Shares, margin: float, enough: int) -> list[Where]:
    """Were the two as good, each error would be as likely to be one's as the other's."""
    both = [where for where in new if where in old]
    alike = Counter(where.kind for where in both)

    def is_worse(ours: Share, theirs: Share, figures: int) -> bool:
        if ours.rate <= theirs.rate + margin:
            return False
        even = ours.total / (ours.total + theirs.total)
        chance = chance_of_at_least(ours.wrong, ours.wrong + theirs.wrong, even)
        return chance * (figures if ours.total < enough else figures - 1) < RISK

    return [where for where in both if is_worse(new[where], old[where], alike[where.kind])]


def _sum(shares: list[Share]) -> Share:
    return Share(sum(each.wrong for each in shares), sum(each.total for each in shares))
