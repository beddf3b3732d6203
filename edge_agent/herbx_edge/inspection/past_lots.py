"""The little that a station remembers, for good, of an old lot that did not simply pass. No I/O."""

from herbx_protocol.lots import ACCEPTED, Judge, Limit, LotLink, LotRecord, folded
from herbx_protocol.message import Message


class PastLot(Message):
    """All that opening its number again needs to know."""

    link: LotLink
    limit: Limit | None
    """None if it was voided unused, since the limit may have been the slip."""
    supplier: str
    herbs: tuple[str, ...]

    @classmethod
    def of(cls, lot: LotRecord) -> "PastLot":
        outcome = lot.decision.outcome
        return cls(
            link=LotLink(id=lot.id, reference=lot.reference, outcome=outcome),
            limit=None if outcome == "void" and not lot.trays else lot.limit,
            supplier=folded(lot.supplier),
            herbs=tuple(sorted(_herbs(lot.claim, lot))),
        )

    def is_same_goods(self, supplier: str, claim: str, judge: Judge) -> bool:
        return self.supplier == folded(supplier) or not _herbs(claim, judge).isdisjoint(self.herbs)


def is_worth_remembering(lot: LotRecord) -> bool:
    doubted = lot.retest_of or lot.retested_by or lot.reversals or lot.forked
    return bool(doubted) or lot.decision.outcome not in ACCEPTED


def _herbs(claim: str, judge: Judge) -> set[str]:
    names = claim, judge.herb, None if judge.model.claim else judge.model.name
    return {folded(name) for name in names if name}
