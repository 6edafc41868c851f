from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from fedcd.clustering.quasi_newton import minimise
from fedcd.errors import InputError
from fedcd.methods.base import Answer, Local, Samples, Stage
from fedcd.methods.direct import fit_stage
from fedcd.methods.tally import Tally
from fedcd.methods.tally_groups import Federation
from fedcd.methods.tally_head import sum_gradients, sum_losses

TALLY = Tally()


def blobs(classes, each=40, width=16, noise=0.3, draw=1):
    centres = torch.randn(100, width, generator=torch.Generator().manual_seed(0))
    truth = torch.as_tensor(list(classes)).repeat_interleave(each)
    offsets = torch.randn(len(truth), width, generator=torch.Generator().manual_seed(draw))
    return centres[truth] + noise * offsets, truth


def half_labelled(truth, known):
    return torch.where((truth < known) & (torch.arange(len(truth)) % 2 == 0), truth, -1)


def logits(state, features, stage, domains=None):
    model = TALLY.publish(state)
    return TALLY.logits(model, TALLY.embed(model, Samples(features, domains), stage))


def discover(features, labels, known, total=None):
    stage = Stage(0, 0, known, total, features.shape[1])
    return logits(fit_stage(TALLY, {}, stage, Samples(features), labels), features, stage)


def matched(scores, truth):
    table = np.zeros((scores.shape[1], int(truth.max()) + 1))
    np.add.at(table, (scores.argmax(1).numpy(), truth.numpy()), 1)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(truth)


@dataclass
class Dealt:
    held: list[Local]

    def ask(self, step, request):
        replies = [step(request, local).dense() for local in self.held]
        assert not any(reply.weights or reply.own for reply in replies)
        return Answer(
            {key: sum(reply.sums[key].double() for reply in replies) for key in replies[0].sums}, {}, []
        )

    def log(self, name, value):
        pass


@pytest.mark.parametrize(("known", "classes"), [(4, 8), (4, 4), (0, 6), (1, 1), (1, 5), (2, 50)])
def test_finds_the_categories_and_their_number(known, classes):
    features, truth = blobs(range(classes))
    scores = discover(features, half_labelled(truth, known), known)
    assert scores.shape[1] == classes
    assert matched(scores, truth) > 0.98
    assert torch.equal(scores.argmax(1)[truth < known], truth[truth < known])


def test_the_split_over_clients_does_not_matter():
    features, truth = blobs(range(10), noise=0.9)
    labels, stage, state = half_labelled(truth, 5), Stage(0, 0, 5, None, 16), {}
    shares = torch.arange(400).split([0, 1, 59, 140, 200])
    clients = Dealt([Local(Samples(features[rows]), labels[rows], stage) for rows in shares])
    for number in range(TALLY.round_count(stage)):
        state = TALLY.round(state, stage, number, clients)
    assert torch.allclose(logits(state, features, stage), discover(features, labels, 5), atol=0.02)


def test_stages_keep_ids_and_add_only_what_is_new():
    state, earlier = {}, 0
    for index, (classes, count) in enumerate([(range(5), 5), (range(3, 8), 8), (range(8), 8)]):
        features, truth = blobs(classes, draw=index + 1)
        stage = Stage(index, earlier, max(earlier, 5), None, 16)
        state = fit_stage(TALLY, state, stage, Samples(features), truth if index == 0 else truth * 0 - 1)
        features, truth = blobs(range(count), draw=9)
        scores = logits(state, features, stage)
        earlier = scores.shape[1]
        assert earlier == count
        assert matched(scores, truth) > 0.98
        assert torch.equal(scores.argmax(1)[:200], truth[:200])


def test_columns_in_any_units_and_two_dimensions():
    truth = torch.arange(4).repeat_interleave(50)
    places = torch.tensor([[0.0, 0], [8, 0], [16, 0], [8, 8]])[truth]
    places += torch.randn(200, 2, generator=torch.Generator().manual_seed(0))
    features = torch.cat([places * torch.tensor([1e3, 1e-3]) + torch.tensor([1e5, 0]), torch.ones(200, 1)], 1)
    assert matched(discover(features, half_labelled(truth, 2), 2), truth) > 0.98


def test_a_shifted_domain_is_aligned():
    features, truth = blobs(range(6))
    domains = torch.arange(240) // 2 % 2
    features = features + 3 * domains[:, None]
    labels, stage = half_labelled(truth, 3).where(domains == 0, -1), Stage(0, 0, 3, None, 16, domains=2)
    state = fit_stage(TALLY, {}, stage, Samples(features, domains), labels)
    assert matched(logits(state, features, stage, domains), truth) > 0.98
    assert logits(state, features, stage).isfinite().all()


def test_what_varies_only_in_an_unlabelled_domain_splits_no_class():
    features, truth = blobs(range(6), each=80, noise=0.5)
    domains, backdrops = torch.arange(480) // 2 % 2, torch.arange(480) // 4 % 2 * 2 - 1
    # The labelled domain is constant in the added columns, so its scatter says that they matter most.
    features = torch.cat([features, (0.5 * domains * backdrops)[:, None].expand(-1, 3)], 1)
    labels, stage = half_labelled(truth, 3).where(domains == 0, -1), Stage(0, 0, 3, 6, 19, domains=2)
    state = fit_stage(TALLY, {}, stage, Samples(features, domains), labels)
    assert matched(logits(state, features, stage, domains), truth) > 0.98


def test_an_id_without_samples_keeps_its_column_and_wins_nothing():
    features, truth = blobs([0, 2, 3])
    scores = discover(features, half_labelled(truth, 3), 3)
    assert torch.equal(scores.argmax(1), truth)


@pytest.mark.parametrize("total", [None, 7])
@pytest.mark.parametrize("known", [0, 1, 2])
@pytest.mark.parametrize(
    "features",
    [
        torch.ones(20, 4),
        blobs(range(2), 1)[0].repeat(10, 1),
        blobs(range(3), 2, 64)[0],
        blobs(range(3), 1, 1)[0],
    ],
    ids=["constant", "duplicates", "wide", "three numbers"],
)
def test_degenerate_input_gives_finite_scores(features, known, total):
    labels = torch.arange(len(features))
    scores = discover(features, labels.where(labels < known, -1), known, total)
    assert scores.isfinite().all()
    assert scores.shape[1] == total if total else max(known, 1) <= scores.shape[1] <= len(features)


@pytest.mark.parametrize("features", [torch.zeros(0, 3), torch.full((4, 3), torch.nan)])
def test_unusable_input_is_refused(features):
    with pytest.raises(InputError):
        discover(features, torch.full((len(features),), -1), 0)


def test_the_summed_gradient_is_the_slope_of_the_summed_loss():
    features, truth = blobs(range(3), noise=1.0)
    local = Local(Samples(features), half_labelled(truth, 2), Stage(0, 0, 2, 3, 16))
    clients = Dealt([replace(local)])
    federation = Federation(clients, TALLY.round({}, local.stage, 0, clients))
    head, move = torch.randn(2, 3, 17, generator=torch.Generator().manual_seed(0))
    fixed = {"offsets": torch.tensor([-0.7, -0.7, 0]), "softness": torch.tensor(0.5)}
    prices = torch.tensor([0.5, -1, 2])

    def value(at):
        totals = federation.sums(sum_losses, head=at, **fixed)
        return float(totals["loss"] + totals["sizes"] @ prices.double())

    gradient = federation.sums(sum_gradients, head=head, prices=prices, **fixed)["gradient"]
    slope = (value(head + 0.01 * move) - value(head - 0.01 * move)) / 0.02
    assert float((gradient * move).sum()) == pytest.approx(slope, rel=0.01)


def test_lbfgs_solves_a_stretched_bowl():
    curvature = torch.tensor([1.0, 10, 100], dtype=torch.float64)

    def bowl(point):
        return float(curvature @ (point - 1).square()), lambda: 2 * curvature * (point - 1)

    assert minimise(bowl, 0 * curvature, torch.ones(3), 30, 1e-12).tolist() == pytest.approx(
        [1] * 3, abs=1e-4
    )


def test_the_cub_sample(real_data):
    arrays = np.load(real_data / "features" / "cub_sample_dino.npz")
    features, truth = (torch.tensor(arrays[name][arrays["train"]]) for name in "xy")
    labels = half_labelled(truth.long(), 54)
    assert matched(discover(features.float(), labels, 54, 100)[labels < 0], truth[labels < 0]) > 0.85
