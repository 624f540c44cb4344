"""What became of a table's rows."""

from dataclasses import dataclass, field

_MANY_REPEATS = 0.1  # of the rows
_REFIT_DUE = 0.2  # of the rows that were fitted on


@dataclass(frozen=True)
class Summary:
    """Every row that was read is merged, left out or kept.

    Attributes:
        columns: The name of the column that plays each role.
        read: The number of rows in the source.
        merged: How many of them repeated a pair.
        left_out: How many were dropped, by reason.
        users, items: The numbers of distinct ids in the kept rows.
        samples: A user's and an item's id, by role, which show a wrong column at a glance.
        missing_times: How many kept rows have no time, where there is a time column.
        uncovered_users: After a fit, how many users the model cannot place.
        dislikes: How many pairs of the kept rows were seen but not liked.
        catalogue: How many items it lists ("items"), how many of them have no row ("new"), and
            how many items of the rows it lacks ("missing").
    """

    columns: dict[str, str]
    read: int
    merged: int
    left_out: dict[str, int]
    users: int
    items: int
    samples: dict[str, str] = field(default_factory=dict)
    missing_times: int = 0
    uncovered_users: int = 0
    dislikes: int = 0
    catalogue: dict[str, int] = field(default_factory=dict)

    @property
    def kept(self) -> int:
        """The number of rows that remain."""
        return self.read - self.merged - sum(self.left_out.values())

    def __str__(self) -> str:
        roles = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        reasons = "".join(f", {count:,} {reason}" for reason, count in self.left_out.items())
        like = {role: f" (such as {text[:60]!r})" for role, text in self.samples.items()}
        untimed = f"; {self.missing_times:,} have no time" if self.missing_times else ""
        lines = [
            f"Read {self.read:,} rows ({roles}); merged {self.merged:,} repeated; "
            f"left out {sum(self.left_out.values()):,}{reasons}.",
            f"Kept {self.kept:,} interactions of {self.users:,} users{like.get('user', '')} "
            f"and {self.items:,} items{like.get('item', '')}{untimed}.",
        ]
        if self.dislikes:
            lines.append(f"{self.dislikes:,} are dislikes: hidden from their user, and no like.")
        if (share := self.merged / (self.merged + self.kept)) >= _MANY_REPEATS:
            lines.append(
                f"{share:.0%} of the rows repeat a pair. For lists in which items may come again, "
                "fit with repeats=True."
            )
        if self.catalogue:
            lines.append(
                "The catalogue lists {items:,} items, {new:,} of them without a row, and lacks "
                "{missing:,} that have one.".format(**self.catalogue)
            )
        if self.uncovered_users:
            lines.append(
                f"{self.uncovered_users:,} users get trending items: the model cannot place them."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class Growth:
    """What updates have added since the last fit.

    Attributes:
        fitted_rows: How many rows that fit had.
        rows, users, items: How many are new.
    """

    fitted_rows: int
    rows: int = 0
    users: int = 0
    items: int = 0

    @property
    def refit_is_due(self) -> bool:
        """Whether the rows have grown by a fifth."""
        return self.rows >= _REFIT_DUE * self.fitted_rows

    def __str__(self) -> str:
        when = "now" if self.refit_is_due else f"at {_REFIT_DUE:.0%}"
        return (
            f"Added since the last fit: {self.rows:,} rows ({self.rows / self.fitted_rows:.1%}), "
            f"{self.users:,} users and {self.items:,} items. A refit is due {when}."
        )
