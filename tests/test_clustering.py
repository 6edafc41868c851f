import numpy as np
import pytest
import torch
from helpers import blobs
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans

import fedcd
from fedcd.clustering.counting import ESTIMATORS, Fragments, by_split_merge
from fedcd.clustering.finch import components, finch
from fedcd.clustering.groups import added, by_columns, group_sums, products, sent_sums
from fedcd.clustering.kmeans import lloyd, semi_supervised_kmeans
from fedcd.clustering.mixtures import fit_groups, log_densities
from fedcd.methods.base import Samples, Stage
from fedcd.methods.direct import fit_stage
from fedcd.methods.kmeans import KMeans as FederatedKMeans
from fedcd.runtime.wire import without_empty_rows


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_large_products_equal_plain_ones():
    rows, others, offset = (
        torch.randn(*shape, generator=seeded()) for shape in ((3000, 200), (150, 200), (150,))
    )
    for stored in (others, by_columns(others)):
        torch.testing.assert_close(
            products(rows, stored, offset), rows @ others.T + offset, atol=1e-3, rtol=1e-4
        )


def test_finch_on_a_line():
    points = torch.tensor([0, 1, 3, 10, 11, 40, 41, 50, 52.0]).unsqueeze(1)
    assert [level.tolist() for level in finch(points, cosine=False)] == [
        [0, 0, 0, 1, 1, 2, 2, 3, 3],
        [0, 0, 0, 0, 0, 1, 1, 1, 1],
    ]
    labels = torch.tensor([0, -1, -1, -1, 0, -1, -1, -1, -1])
    assert finch(points, labels, cosine=False)[0].tolist() == [0, 0, 0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("seed", range(10))
def test_components_equal_scipys(seed):
    links = (
        torch.randint(60, (60,), generator=seeded(seed))
        if seed % 2
        else torch.randperm(60, generator=seeded(seed))
    )
    count, expected = connected_components(
        coo_array((np.ones(60), (np.arange(60), links)), (60, 60)), directed=False
    )
    found = components(links)
    assert found.max() + 1 == count and fedcd.accuracy(expected, found, []).all == 1


def test_lloyd_equals_scikit_learns_from_the_same_start():
    points = torch.randn(300, 5, generator=seeded()).double()
    expected = KMeans(7, init=points[:7].numpy(), n_init=1, tol=0).fit(points.numpy())
    found = lloyd(points, points.new_ones(300), points[:7], points.new_zeros(7, 5), points.new_zeros(7), 300)
    assert found.groups.tolist() == expected.labels_.tolist()


def test_labelled_points_stay_in_their_class():
    x, y = blobs()
    labels = np.where(np.isin(y, (1, 4)) & (np.arange(len(y)) % 2 == 0), y, -1)
    stray = np.flatnonzero(y == 0)[0]
    labels[stray] = 4
    groups = semi_supervised_kmeans(torch.tensor(x), torch.tensor(labels), 6, seeded()).groups.numpy()
    assert groups[stray] == 4 and (groups[y == 1] == 1).all()
    assert fedcd.accuracy(np.delete(y, stray), np.delete(groups, stray), []).all == 1


def test_mixture_densities_equal_torchs():
    points = torch.randn(40, 3, generator=seeded())
    mixture = fit_groups(points, torch.arange(40) % 2)
    torch.testing.assert_close(mixture["variances"][0], points[::2].var(0, correction=0))
    normal = torch.distributions.Normal(mixture["means"], mixture["variances"].sqrt())
    expected = normal.log_prob(points.unsqueeze(1)).sum(2) + 1.5 * np.log(2 * np.pi)
    torch.testing.assert_close(log_densities(points, mixture), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_each_estimator_counts_clear_classes(estimator):
    x, y = blobs(classes=12, each=30, dimension=32)
    labels = torch.tensor(np.where((y < 6) & (np.arange(len(y)) % 2 == 0), y, -1))
    state = fit_stage(
        FederatedKMeans(count=estimator), {}, Stage(0, 0, 6, None, 32), Samples(torch.tensor(x)), labels
    )
    assert 10 <= len(state["centres"]) <= 15


def test_a_known_class_without_a_fragment_does_not_make_every_split_free():
    x, y = map(torch.tensor, blobs(classes=8, each=6, dimension=32))
    anchors = torch.stack([*(x[y == label].mean(0) for label in range(4)), torch.full((32,), 100.0)])
    labelled = torch.cat([y[:, None] == torch.arange(4), torch.zeros(48, 1)], 1)
    fragments = Fragments(x, torch.full((48,), 4.0), torch.zeros(48), labelled, anchors)
    assert 8 <= by_split_merge(fragments, seeded()) <= 10


@pytest.mark.parametrize(("size", "count"), [(0, 0), (0, 3), (5, 200), (60, 7)])
def test_sent_sums_are_group_sums_however_they_are_stored(size, count):
    values, weights = torch.randn(size, 4, generator=seeded()), torch.rand(2 * size, generator=seeded(1))
    rows, groups = torch.arange(size).repeat(2), torch.randint(max(count, 1), (2 * size,), generator=seeded())
    sent, expected = (
        sent_sums(values, groups, count, rows, weights),
        group_sums(values[rows] * weights[:, None], groups, count),
    )
    assert sent.is_sparse == (count > 4 * size)
    torch.testing.assert_close(sent.to_dense(), expected)
    torch.testing.assert_close(added(sent, expected), 2 * expected)
    by_name = without_empty_rows({"sums": sent})
    assert by_name.keys() == without_empty_rows({"sums": expected}).keys()
    np.testing.assert_allclose(by_name["sums"], expected[expected.any(1)], atol=1e-5)
