"""The server's side of a stage of Tally, one phase to a round."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fedcd.clustering.ward import Merges, cut, ward_merges
from fedcd.methods.base import Clients, Stage, Tensors
from fedcd.methods.prefixes import under, within
from fedcd.methods.tally_count import best_count, chance_silhouette, distinctness, misfits, score_cuts
from fedcd.methods.tally_groups import (
    Federation,
    Groups,
    centroid_scorer,
    find_fragments,
    narrowed,
    scorer_of,
    settle,
    tally,
    tally_labelled,
)
from fedcd.methods.tally_head import Replay, SizePrior, learn_sizes, train_head
from fedcd.methods.tally_memory import draw_replay, sum_standard
from fedcd.methods.tally_space import (
    SPACE,
    Moments,
    fit_projection,
    fit_units,
    measure,
    pick,
    project,
    square_root,
)

MODEL = (*SPACE, "head", "bias")
MOST_FRAGMENTS = 8000
ABSENT = -1e4
"""The logit of a category that has never had a sample."""
SHRINKAGE_ACROSS_DOMAINS = 0.6
HEAD_MARGIN = 4.0
SPLIT_COST = 0.05
"""The gain in the new samples' silhouette that pays for e times as many new categories."""
MOST_GIVEN_UP = 0.02
"""The silhouette that this cost may forgo without labels, where a few coarse groups could otherwise win."""
CLEAR_GAIN = 0.03
"""A rough cut that gains this much silhouette over having no new category shows that there is one."""


class Options(Protocol):
    width: int
    fragments: int
    parts: float
    steps: int


@dataclass
class Fit:
    """The server's side of one stage. Each phase is a round, and returns the new state.

    The *anchors* are the categories that have labels now or had samples earlier. They are the first
    groups in every phase, in id order.
    """

    options: Options
    state: Tensors
    stage: Stage
    clients: Clients

    @property
    def federation(self) -> Federation:
        return Federation(self.clients, pick(self.state, (*SPACE, "columns")))

    @property
    def anchors(self) -> Groups:
        return Groups(**within("anchors", self.state))

    @property
    def groups(self) -> Groups:
        return Groups(**within("groups", self.state))

    @property
    def unlabelled(self) -> Moments:
        return Moments(**within("unlabelled", self.state))

    @property
    def wanted(self) -> int | None:
        """The number of groups to find beside the anchors, if it is given."""
        return None if self.stage.total is None else self.stage.total - len(self.anchors)

    def replay(self) -> tuple[Replay, Groups]:
        memory = Moments(**within("memory", self.state)) if within("memory", self.state) else None
        return draw_replay(
            memory, within("old", self.state), self.state, len(self.state["fresh"]), self.stage
        )

    def enter_space(self, projection: Tensors) -> None:
        """Adopt a projection, and measure the anchors in it."""
        self.state = self.state | projection
        anchors = self.replay()[1]
        if self.state["fresh"].any():
            anchors += tally_labelled(self.federation, len(anchors))
        self.state |= under("anchors", vars(anchors))

    def fit_space(self) -> Tensors:
        units = fit_units(self.state, self.stage, self.clients)
        labelled, unlabelled = measure(units, self.stage, self.clients)
        classes, kept = labelled, {}
        if within("memory", self.state):
            memory = Moments(**within("memory", self.state))
            classes = memory + labelled
            kept = under("memory", vars(memory)) | under("old", pick(self.state, MODEL))
        live = classes.counts >= 0.5
        self.state = units | kept | under("classes", vars(classes)) | under("unlabelled", vars(unlabelled))
        self.state |= {"live": live, "columns": (live.cumsum(0) - 1).clamp_min(0)}
        self.state["fresh"] = (labelled.counts >= 0.5)[live]
        self.enter_space(fit_projection(classes, classes.followed_by(unlabelled), self.options.width))
        return self.state

    def bootstrap(self) -> Tensors:
        """Where labels cannot show what varies within a class, let rough groups show it.

        They cannot when they are few, or may lack a domain: whitening would then magnify that domain's
        own variation, and split its classes.
        """
        classes, live = Moments(**within("classes", self.state)), self.state["live"]
        labels_suffice = classes.freedom() >= self.stage.dimension / 2 and self.stage.domains == 1
        if self.unlabelled.counts < 0.5 or labels_suffice:
            return self.state
        if self.stage.domains > 1:
            everything = classes.followed_by(self.unlabelled)
            self.enter_space(
                fit_projection(classes, everything, self.options.width, SHRINKAGE_ACROSS_DOMAINS)
            )
        for _ in range(2):
            leaves, scorer, tree = self.fragments(self.seeds)
            # Groups coarser than the categories whiten their differences away, and finer ones make
            # splits look real. Without labels the first count is too coarse to trust, so err finer.
            known, count = len(self.anchors), self.stage.total
            if count is None:
                count = known + (self.rough_count(leaves, scorer, tree)[0] if known > 1 else self.seeds // 3)
            rough = leaves.merged(cut(tree, count))
            found = self.federation.sums(sum_standard, scorer=centroid_scorer(rough))
            pooled = Moments(classes.counts[live], classes.sums[live], classes.second)
            pooled += Moments(found["counts"].clamp_min(0), found["sums"], self.unlabelled.second)
            self.enter_space(fit_projection(pooled, pooled, self.options.width))
        return self.state

    def gaussian_points(self, count: int, purpose: str) -> Tensor:
        """Narrowed draws from one Gaussian fitted to the unlabelled samples."""
        size = self.unlabelled.counts.clamp_min(1)
        root = square_root(self.unlabelled.scatter() / size).float()
        noise = torch.randn(count, len(root), generator=self.stage.generator(purpose))
        return narrowed(project(self.state, (self.unlabelled.sums / size).float() + noise @ root))

    @property
    def most_seeds(self) -> int:
        size = round(float(self.unlabelled.counts))
        return max(min(size // 2, MOST_FRAGMENTS), min(size, 8), 2 * (self.wanted or 0), 1)

    @property
    def seeds(self) -> int:
        guess = max(2 * len(self.anchors), round(float(self.unlabelled.counts) ** 0.5 / 2), 2)
        return min(self.options.fragments * (self.stage.total or guess), self.most_seeds)

    def fragments(self, seeds: int) -> tuple[Groups, Tensor, Merges]:
        """The anchors followed by fragments of the unlabelled samples, their scorer, and their tree."""
        random = self.stage.generator("refill", seeds)
        fragments, scorer = find_fragments(self.federation, self.gaussian_points(seeds, "seeds"), random)
        leaves = self.anchors.followed_by(fragments)
        return leaves, scorer, ward_merges(leaves.means().float(), leaves.counts, len(self.anchors))

    def rough_count(self, leaves: Groups, scorer: Tensor, tree: Merges) -> tuple[int, float]:
        """A first estimate of the number of new categories, and the silhouette that they gain over none."""
        known, fragments = len(self.anchors), len(scorer)
        span = range(max(2 - known, 0), max(fragments * 2 // 3, min(fragments, 4)) + 1)
        if not span:
            return fragments, 0

        def score(counts: list[int]) -> Tensor:
            return score_cuts(self.federation, leaves, scorer, [cut(tree, known + new) for new in counts])

        new, scores = best_count(score, span, passes=1)
        best = scores[new]
        if known <= 1:
            size = min(round(float(leaves.counts.sum())), 5000)
            chance = chance_silhouette(self.gaussian_points(max(size, 1), "one group"), known + new)
            if best < chance + 0.5 / max(size, 1) ** 0.5:
                return 1 - known, 0
        return new, best - scores[span[0]]

    def fragment(self) -> Tensors:
        """Cut the unlabelled samples finely, and merge the pieces into roughly the right groups."""
        anchors, known, seeds = self.anchors, len(self.anchors), self.seeds
        if self.unlabelled.counts < 0.5 or (known and self.wanted == 0):
            return self.state | under("groups", vars(anchors))
        leaves, scorer, tree = self.fragments(seeds)
        new, unexplained, gain = self.wanted, 1, 0.0
        if new is None:
            new, gain = self.rough_count(leaves, scorer, tree)
            while 4 * new > seeds and seeds < self.most_seeds:  # too few fragments for so many categories
                seeds = min(4 * seeds, self.most_seeds)
                leaves, scorer, tree = self.fragments(seeds)
                new, gain = self.rough_count(leaves, scorer, tree)
            if known:
                unexplained = misfits(anchors, tally(self.federation, centroid_scorer(anchors)))
                new = max(new, unexplained) if new < 3 else new
        pieces = math.ceil(self.options.parts * new) + 2  # the spare ones collect outliers
        groups, parts = (leaves.merged(cut(tree, known + count)) for count in (new, pieces))
        found = under("groups", vars(groups)) | under("parts", vars(parts))
        return self.state | found | {"some_new": torch.tensor(unexplained > 0 or gain > CLEAR_GAIN)}

    def separate(self) -> Tensors:
        """Let a head settle what is known and what is new, then merge the new parts among themselves.

        Distance alone lets a known class swallow a similar new one. The head sees that those samples
        never have labels, and that the class has too many.
        """
        anchors, known = self.anchors, len(self.anchors)
        if len(self.groups) <= max(known, 1):
            return self.state
        rough = settle(self.federation, anchors, self.groups, rounds=2)
        parts = settle(self.federation, anchors, Groups(**within("parts", self.state)), rounds=1)
        prior = learn_sizes(
            anchors, rough[:known].followed_by(parts[known:]), self.state["fresh"], whole=False
        )
        scorer = scorer_of(self.head(parts, prior, softness=0.8, decay=0.09), HEAD_MARGIN, prior.offsets)
        leaves = anchors + tally(self.federation, scorer)
        if known:
            scorer = self.without_outliers(leaves, scorer)
            leaves = anchors + tally(self.federation, scorer)
        if len(leaves) > known:
            leaves = self.merge_new(leaves, scorer)
        return self.state | under("groups", vars(leaves))

    def without_outliers(self, leaves: Groups, scorer: Tensor) -> Tensor:
        """Drop the parts that only collect strays of known classes, but leave enough to merge."""
        known = len(self.anchors)
        sureness = distinctness(self.federation, leaves, scorer, known)
        least = math.ceil(1.3 * self.wanted) if self.wanted else int(self.state["some_new"])
        surest = sureness.argsort(descending=True, stable=True)[: max(int((sureness > 1).sum()), least)]
        return torch.cat([scorer[:known], scorer[known + surest.sort().values]])

    def merge_new(self, leaves: Groups, scorer: Tensor) -> Groups:
        """Merge the parts into the given number of new categories, or the number that scores best."""
        known = len(self.anchors)
        parts = leaves[known:]
        tree = ward_merges(parts.means().float(), parts.counts)

        def cut_at(new: int) -> Tensor:
            return torch.cat([torch.arange(known), known + cut(tree, new)])

        if self.wanted is not None:
            return leaves.merged(cut_at(self.wanted))
        scored = self.unlabelled.counts + Moments(**within("classes", self.state)).counts.sum()
        if within("memory", self.state):
            scored = scored - self.state["memory/counts"].sum()
        share = float(parts.counts.sum() / scored.clamp_min(1))

        def score(counts: list[int]) -> Tensor:
            return score_cuts(self.federation, leaves, scorer, [cut_at(new) for new in counts])

        least = 1 if known else 2
        span = range(least, max(int((parts.counts >= 0.5).sum()), least) + 1)
        new, scores = best_count(score, span, 4, share * SPLIT_COST, math.inf if known > 1 else MOST_GIVEN_UP)
        if not self.state["some_new"] and known > 1:
            without = self.anchors + tally(self.federation, scorer[:known])
            plain = score_cuts(self.federation, without, scorer[:known], [torch.arange(known)])
            if plain >= scores[new]:
                return without
        return leaves.merged(cut_at(new))

    def head(self, groups: Groups, prior: SizePrior, softness: float, decay: float) -> Tensor:
        shares, steps = self.state["shares"], self.options.steps
        return train_head(self.federation, groups, prior, self.replay()[0], shares, softness, steps, decay)

    def refine(self) -> Tensors:
        """Fit the categories' centroids, and then the head that is the model."""
        groups = self.groups
        if self.unlabelled.counts >= 0.5:
            groups = settle(self.federation, self.anchors, groups, rounds=4)
        prior = learn_sizes(self.anchors, groups, self.state["fresh"], whole=True)
        return self.state | {"trained": self.head(groups, prior, softness=0.5, decay=0.36)}

    def remember(self) -> Tensors:
        """Give the groups their ids, and keep the sums that the next stage starts from."""
        trained, live, anchored = self.state["trained"], self.state["live"], self.stage.anchored
        new = len(trained) - len(self.anchors)
        total = anchored + new if self.stage.total is None else self.stage.total
        # Only a given count that leaves no other room sends a new group to an id that has no samples.
        free = torch.cat([torch.arange(anchored, total), (~live).nonzero()[:, 0]])
        ids = torch.cat([live.nonzero()[:, 0], free[:new]])

        def by_id(rows: Tensor, fill: float = 0.0) -> Tensor:
            return rows.new_full((total, *rows.shape[1:]), fill).index_copy_(0, ids, rows)

        found = self.federation.sums(sum_standard, scorer=scorer_of(trained, HEAD_MARGIN))
        assigned = Moments(by_id(found["counts"].clamp_min(0)), by_id(found["sums"]), self.unlabelled.second)
        memory = Moments(**within("classes", self.state)) + assigned
        model = {"head": by_id(trained), "bias": by_id(torch.zeros(len(trained)), ABSENT)}
        return pick(self.state, (*SPACE, "placed")) | model | under("memory", vars(memory))


PHASES = (Fit.fit_space, Fit.bootstrap, Fit.fragment, Fit.separate, Fit.refine, Fit.remember)
