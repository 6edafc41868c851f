import shutil
from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import image_folder
from PIL import Image
from timm.models.vision_transformer import VisionTransformer

from fedcd.encoders import shelf
from fedcd.encoders.backbone import Backbone, Frozen, cut_tail
from fedcd.encoders.compact import compact
from fedcd.encoders.cpu_blocks import IntegerLinear
from fedcd.encoders.crops import crops
from fedcd.encoders.folded import FoldedBlock, PlainBlocks
from fedcd.encoders.hardware import WEIGHT_BITS, choose_precision, has_fast_bf16
from fedcd.encoders.images import ImageEncoder
from fedcd.encoders.inventory import clear_shelves, describe_shelves
from fedcd.errors import InputError

CPU, TINY = torch.device("cpu"), Backbone("test_vit", 32, "random")


def shaken_vit(**options):
    """Fresh norms and biases are ones and zeros, which would hide a term left out of the fold."""
    torch.manual_seed(0)
    vit = VisionTransformer(
        img_size=32, patch_size=4, embed_dim=48, depth=3, num_heads=4, num_classes=0, **options
    )
    with torch.no_grad():
        for parameter in vit.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return vit.eval()


def tokens_before(vit, images, reach):
    return vit.blocks[:-reach](vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))).detach()


def relative(found, expected):
    return float(((found - expected).norm() / expected.norm()).detach())


def assert_folds_exactly(vit, images):
    folded, block = FoldedBlock(vit), vit.blocks[-1]
    expected, found = vit(images), folded(folded.prepare(tokens_before(vit, images, 1)))
    assert relative(found, expected) < 1e-5
    direction = torch.randn_like(found)
    (expected * direction).sum().backward()
    (found * direction).sum().backward()
    pairs = list(
        zip((folded.query, folded.key, folded.value), block.attn.qkv.weight.grad.chunk(3), strict=True)
    )
    if block.attn.qkv.bias is not None:
        pairs += zip(
            (folded.query_bias, folded.value_bias), block.attn.qkv.bias.grad.chunk(3)[::2], strict=True
        )
    twins = {
        "norm1": "norm1",
        "projection": "attn.proj",
        "scale1": "ls1",
        "norm2": "norm2",
        "mlp": "mlp",
        "scale2": "ls2",
    }
    for ours, theirs in twins.items():
        originals = (parameter.grad for parameter in block.get_submodule(theirs).parameters())
        pairs += zip(folded.get_submodule(ours).parameters(), originals, strict=True)
    assert len(pairs) == sum(parameter.requires_grad for parameter in folded.parameters())
    for parameter, gradient in pairs:
        assert relative(parameter.grad, gradient) < 1e-5


@pytest.mark.parametrize(
    "options", [{}, {"init_values": 0.5, "reg_tokens": 2}, {"qkv_bias": False, "pre_norm": True}]
)
def test_the_folded_block_equals_timms_in_outputs_and_gradients(options):
    assert_folds_exactly(shaken_vit(**options), torch.randn(5, 3, 32, 32))


def test_dino_folds_exactly_on_real_birds(real_data):
    backbone = Backbone("vit_base_patch16_224.dino")
    paths = (
        sorted((real_data / "CUB_200_2011/images").glob("001*/*"))[:2] or sorted(real_data.rglob("*.jpg"))[:2]
    )
    pixels = torch.from_numpy(np.stack([crops(path, 224, [None])[0] for path in paths]))
    vit = deepcopy(backbone.network).requires_grad_(False)
    vit.blocks[-1].requires_grad_(True)
    torch.manual_seed(0)
    assert_folds_exactly(vit, (pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225)


@pytest.mark.parametrize(("options", "reach"), [({"qk_norm": True}, 1), ({"global_pool": "avg"}, 1), ({}, 2)])
def test_other_vits_and_deeper_training_take_the_plain_path(options, reach):
    vit, images = shaken_vit(**options), torch.randn(3, 3, 32, 32)
    tail = cut_tail(vit, reach)
    assert isinstance(tail, PlainBlocks)
    assert relative(tail(tail.prepare(tokens_before(vit, images, reach))), vit(images)) < 1e-5


def test_a_compact_view_is_a_quarter_of_the_size_and_close():
    frozen = Frozen(Backbone("vit_base_patch16_224", weights="random", precision="bf16"), CPU)
    pixels = torch.randint(
        256, (1, 224, 224, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    exact = frozen(pixels, [1], features=False)[1]
    with torch.no_grad():
        small = compact(frozen.last, exact)
        assert relative(frozen.last(small).float(), frozen.last(exact).float()) < 0.05
    assert 4 * sum(tensor.nbytes for tensor in small.values()) <= exact["tokens"].nbytes


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.02), ("int8", 0.06), ("int7", 0.06)])
def test_reduced_precision_stays_close_and_no_image_affects_another(precision, tolerance):
    if not (torch.cpu._is_avx2_supported() if precision == "int7" else has_fast_bf16(CPU)):
        pytest.skip("this CPU lacks the instructions")
    pixels = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    exact, reduced = (Frozen(Backbone("test_vit", 32, "random", each), CPU) for each in ("fp32", precision))
    found = reduced(pixels, [], features=True)[0]["features"]
    assert 0 < relative(found, exact(pixels, [], features=True)[0]["features"]) < tolerance
    assert relative(reduced(pixels[:1], [], features=True)[0]["features"], found[:1]) < 0.005


@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="needs an x86 CPU")
def test_integer_sums_do_not_saturate_on_this_cpu():
    layer, inputs = torch.nn.Linear(64, 16, bias=False), torch.ones(1, 4, 64)
    torch.nn.init.ones_(layer.weight)
    integer = IntegerLinear(layer, False, WEIGHT_BITS[choose_precision("int8", CPU)])
    assert integer(inputs) == pytest.approx(torch.full((1, 4, 16), 64.0), rel=0.01)


def test_the_centre_crop_is_the_published_one(tmp_path):
    from torchvision import transforms

    smooth = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)).resize(
        (450, 300)
    )
    smooth.save(tmp_path / "image.png")
    expected = transforms.CenterCrop(224)(
        transforms.Resize(256, transforms.InterpolationMode.BICUBIC)(smooth)
    )
    assert np.abs(crops(tmp_path / "image.png", 224, [None])[0].astype(int) - np.asarray(expected)).max() <= 1


@pytest.fixture
def encoded_views(tmp_path, monkeypatch):
    """Counts the views that go through the network."""
    monkeypatch.setenv("FEDCD_CACHE", str(tmp_path / "cache"))
    counted, original = [], shelf.Shelf.add
    monkeypatch.setattr(shelf.Shelf, "add", lambda *given: (counted.extend(given[1]), original(*given)))
    return counted


def test_nothing_unchanged_is_encoded_twice(tmp_path, encoded_views):
    paths = sorted(image_folder(tmp_path / "images", 2, 3).rglob("*.png"))
    first = ImageEncoder(paths, TINY, CPU).features()
    moved = [shutil.copy(path, tmp_path / f"{number}.png") for number, path in enumerate(paths)]
    assert (
        torch.equal(ImageEncoder(moved[::-1], TINY, CPU).features(), first.flip(0))
        and len(encoded_views) == 6
    )
    Image.new("RGB", (50, 50)).save(moved[0])
    assert not torch.equal(ImageEncoder(moved, TINY, CPU).features()[0], first[0]) and len(encoded_views) == 7
    ImageEncoder(paths, TINY, CPU).views(1, 2, np.arange(4))
    encoded_views.clear()
    ImageEncoder(paths, TINY, CPU).views(1, 3, np.arange(4))
    assert len(encoded_views) == 4


def test_a_truncated_cache_is_mended_and_the_cache_can_be_cleared(tmp_path, encoded_views):
    paths = sorted(image_folder(tmp_path / "images", 2, 3).rglob("*.png"))
    first = ImageEncoder(paths, TINY, CPU).features()
    for chunk in (tmp_path / "cache").rglob("*.safetensors"):
        chunk.write_bytes(chunk.read_bytes()[:-100])
    assert torch.equal(ImageEncoder(paths, TINY, CPU).features(), first) and len(encoded_views) == 12
    assert "test_vit: features" in describe_shelves()
    clear_shelves()
    assert "test_vit" not in describe_shelves()


def test_views_come_in_distinct_pairs_from_disk_or_memory(tmp_path, encoded_views):
    paths = sorted(image_folder(tmp_path / "images", 2, 3).rglob("*.png"))
    encoder = ImageEncoder(paths, TINY, CPU)
    views = encoder.views(1, 2, np.arange(4)).select(np.array([3, 5, 0]))
    images = torch.tensor([0, 2] * 5)
    on_disk, in_memory = (
        each.pairs(images, torch.Generator().manual_seed(0)) for each in (views, views.loaded(CPU))
    )
    assert torch.equal(on_disk["tokens"], in_memory["tokens"])
    assert (on_disk["cls"][:10] != on_disk["cls"][10:]).any(1).all()
    assert relative(TINY.tail()(views.centre(torch.arange(3))), encoder.features()[[3, 5, 0]]) < 1e-5


def test_a_bank_that_cannot_fit_is_refused_before_encoding(tmp_path, encoded_views, monkeypatch):
    monkeypatch.setattr(shelf.Shelf, "free_bytes", lambda _: 1000)
    with pytest.raises(InputError, match=r"lower encoder\.views"):
        ImageEncoder(sorted(image_folder(tmp_path / "images").rglob("*.png")), TINY, CPU).views(
            1, 2, np.arange(4)
        )
    assert not encoded_views


def test_any_timm_network_can_be_frozen(tmp_path, encoded_views):
    paths = sorted(image_folder(tmp_path / "images", 2, 2).rglob("*.png"))
    backbone = Backbone("test_resnet", 32, "random")
    assert backbone.depth == 0 and ImageEncoder(paths, backbone, CPU).features().shape == (4, 96)
