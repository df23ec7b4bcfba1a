"""One way to repair a model."""

from dataclasses import dataclass

ACTIONS = ("select", "merge", "combine", "refit", "switch_off", "fine_tune")
ON_A_PATH = ("select", "merge", "combine")


@dataclass(frozen=True)
class Plan:
    """With the defaults, nothing is changed."""

    action: str = "switch_off"
    row: int = 0  # of the path, for the actions that have one
    merge: str = "magnitude"
    off: tuple[int, ...] = ()
    refit: bool = False  # whether the head is fitted anew without the features that are off

    @property
    def idle(self) -> bool:
        """Whether it keeps the model's head as it is."""
        return self.action == "switch_off" and not self.off

    @property
    def path(self) -> tuple[str, tuple[int, ...]]:
        """What `Heads.path` takes."""
        kind = {"merge": self.merge, "select": "select"}.get(self.action, "combine")
        return kind, self.off if self.refit else ()

    def __str__(self) -> str:
        if self.idle:
            return "no change"
        head = {
            "select": f"the untransformed images' layer at λ {self.row + 1}",
            "merge": f"the layers merged by {self.merge} at λ {self.row + 1}",
            "combine": f"the combined layer at λ {self.row + 1}",
            "refit": "a dense head fitted across the sweep",
            "switch_off": "a refitted head" if self.refit else "the old head",
            "fine_tune": "a fine-tuned copy",
        }[self.action]
        if not self.off or self.action == "fine_tune":
            return head
        count = f"{len(self.off)} feature{'s' * (len(self.off) != 1)}"
        return f"{head} less {count}"
