"""Images and video, in each of the layouts that transformers' processors produce."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from iron_analyze.scan.trace.feeds.context import Context, Part, ones, signal
from iron_analyze.scan.trace.feeds.image_sizes import as_size, image_sizes, patch_grid

NAMES = (
    "pixel_values",
    "pixel_values_videos",
    "image_pixel_values",
    "flattened_patches",
    "grid_thw",
)
DEFAULT_FRAMES = 8
_TILING_SETTINGS = ("crop_to_patches", "do_image_splitting", "max_patches", "max_num_tiles")


def parts(context: Context) -> Iterator[Part]:
    for names, layout in _LAYOUTS:
        if context.takes(*names):
            yield from layout(context)


def _channels(context: Context) -> int:
    return int(context.setting("vision", "num_channels", "in_channels", "in_chans", default=3))


def _patch(context: Context) -> int:
    stated = context.setting("vision", "patch_size") or context.processor("vision").get(
        "patch_size"
    )
    return (as_size(stated) or (16, 16))[0]


def _patches(side: int, patch: int) -> str:
    return f"one {side * patch}x{side * patch} image, as {side * side:,} patches"


def _packed_grid(context: Context) -> Iterator[Part]:
    """Qwen2-VL and its followers: the patches of all images in one list, and each image's grid."""
    patch, channels = _patch(context), _channels(context)
    merge = context.setting("vision", "spatial_merge_size", "merge_size", "merge_kernel_size")
    merge = (as_size(merge or context.processor("vision").get("merge_size")) or (2, 2))[0]
    frames = context.setting("vision", "temporal_patch_size")
    frames = frames or context.processor("vision").get("temporal_patch_size", 1)
    # A second, windowed merge needs a grid that it divides too.
    window = as_size(context.setting("vision", "window_kernel_size")) or (1, 1)
    side = patch_grid(context, patch, merge * window[0])
    count = context.batch * side * side
    grid = torch.tensor([[1, side, side]] * context.batch)
    merges = torch.tensor([merge] * context.batch)
    beside = {"grid_thw": grid, "image_grid_thw": grid}
    beside |= {"merge_sizes": merges, "image_merge_sizes": merges}
    for shape in dict.fromkeys(
        [
            (count, channels * frames * patch * patch),
            (count, channels, patch, patch),
            (count, channels * patch * patch),
            (1, count, channels, patch, patch),
        ]
    ):
        name = context.takes("pixel_values", "hidden_states")
        yield Part(_patches(side, patch), {name: signal(*shape), **beside})
    # Or each item of the list is a block of patches that will be merged.
    blocks, block = side // merge, patch * merge
    grid = torch.tensor([[1, blocks, blocks]] * context.batch)
    pixels = signal(count // merge**2, frames, block, block, channels)
    yield Part(_patches(side, patch), {"pixel_values": pixels, "image_grid_thw": grid})


def _positioned_patches(context: Context) -> Iterator[Part]:
    """Gemma 4: patches with their coordinates, as many as a budget of pooled tokens allows."""
    patch, pool = _patch(context), context.setting("vision", "pooling_kernel_size", default=1)
    budget = context.processor("vision").get("max_soft_tokens", 256) * pool * pool
    side = patch_grid(context, patch, pool, budget)
    for merged in dict.fromkeys([1, pool]):
        steps = range(side // merged)
        places = torch.tensor([[[x, y] for y in steps for x in steps]] * context.batch)
        pixels = signal(*places.shape[:2], _channels(context) * (patch * merged) ** 2)
        arguments = {"image_position_ids": places, "pixel_position_ids": places}
        yield Part(_patches(len(steps), patch * merged), {"pixel_values": pixels, **arguments})


def _shaped_patches(context: Context) -> Iterator[Part]:
    """SigLIP 2: a list of patches per image, and its rows and columns."""
    patch, stated = _patch(context), context.processor("vision")
    budget = stated.get("max_num_patches") or (stated.get("tile_size", 256) // patch) ** 2
    side = patch_grid(context, patch, context.setting("", "downsample_factor", default=1), budget)
    arguments = {
        "pixel_values": signal(context.batch, side * side, _channels(context) * patch * patch),
        "spatial_shapes": torch.tensor([[side, side]] * context.batch),
        "pixel_attention_mask": ones(context.batch, side * side),
    }
    yield Part(_patches(side, patch), arguments)


def _numbered_patches(context: Context) -> Iterator[Part]:
    """Pix2Struct: each patch is preceded by its row and column."""
    patch = _patch(context)
    side = patch_grid(context, patch, 1, context.processor("vision").get("max_patches"))
    pixels = signal(context.batch, side * side, 2 + _channels(context) * patch * patch)
    yield Part(_patches(side, patch), {"flattened_patches": pixels})


def _patch_strip(context: Context) -> Iterator[Part]:
    """MiniCPM-V: all patches side by side in one strip."""
    patch = _patch(context)
    side = patch_grid(context, patch, 4)
    arguments = {
        "pixel_values": signal(1, _channels(context), patch, context.batch * side * side * patch),
        "target_sizes": torch.tensor([[side, side]] * context.batch, dtype=torch.int32),
    }
    yield Part(_patches(side, patch), arguments)


def _pooled_crops(context: Context) -> Iterator[Part]:
    """Molmo: crops as lists of patches, and the four patches that each token pools."""
    patch = _patch(context)
    side = image_sizes(context)[0][0] // patch
    pooled = math.ceil(side / 2)
    corners = [(2 * y, 2 * x) for y in range(pooled) for x in range(pooled)]
    windows = [[(y + dy, x + dx) for dy in (0, 1) for dx in (0, 1)] for y, x in corners]
    pooling = [[y * side + x if max(y, x) < side else -1 for y, x in w] for w in windows]
    places = [[y, x] for y in range(side) for x in range(side)]
    arguments = {
        "pixel_values": signal(context.batch, side * side, _channels(context) * patch * patch),
        "image_token_pooling": torch.tensor(pooling * context.batch),
        "image_grids": torch.tensor([[pooled, pooled, 0, 0]] * context.batch),
        "image_num_crops": ones(context.batch),
        "image_position_ids": torch.tensor([places] * context.batch),
    }
    yield Part(_patches(side, patch).replace("image", "crop"), arguments)


def _padded_tiles(context: Context) -> Iterator[Part]:
    """Llama 3.2 Vision: always the largest number of tiles."""
    tiles = context.setting("vision", "max_num_tiles", default=1)
    for height, width in image_sizes(context):
        arguments = {
            "pixel_values": signal(context.batch, 1, tiles, _channels(context), height, width),
            "aspect_ratio_ids": ones(context.batch, 1),
            "aspect_ratio_mask": ones(context.batch, 1, tiles),
            "cross_attention_mask": ones(context.batch, context.seq_len, 1, tiles),
        }
        yield Part(f"one image, as {tiles} tiles of {height}x{width}", arguments)


def _best_tiles(context: Context) -> Iterator[Part]:
    """LLaVA-NeXT: the image scaled to one tile, and cut into the grid of tiles that suits it."""
    from transformers.image_processing_utils import select_best_resolution

    if not (grids := context.setting("", "image_grid_pinpoints")):
        return
    tile = context.setting("vision", "image_size")
    side = context.options.image_size or 2 * tile
    tiles = 1 + math.prod(n // tile for n in select_best_resolution((side, side), grids))
    arguments = {
        "pixel_values": signal(context.batch, tiles, _channels(context), tile, tile),
        "image_sizes": torch.tensor([[side, side]] * context.batch),
    }
    yield Part(f"one {side}x{side} image, as {tiles} tiles of {tile}x{tile}", arguments)


def _masked_tiles(context: Context) -> Iterator[Part]:
    """Phi-4: the image scaled to one tile, and cut into tiles with a mask of their patches."""
    tile = context.setting("vision", "crop_size", "image_size")
    across, cells = math.ceil((context.options.image_size or tile) / tile), tile // _patch(context)
    side, tiles = across * tile, 1 + across * across
    arguments = {
        "image_pixel_values": signal(context.batch, tiles, _channels(context), tile, tile),
        "image_sizes": torch.tensor([[side, side]] * context.batch),
        "image_attention_mask": ones(context.batch, tiles, cells, cells),
    }
    yield Part(f"one {side}x{side} image, as {tiles} tiles of {tile}x{tile}", arguments)


def _whole_images(context: Context) -> Iterator[Part]:
    batch, channels, patch = context.batch, _channels(context), _patch(context)
    frames = context.setting("vision", "num_frames")
    for height, width in image_sizes(context):
        size = f"{height}x{width}"
        tiled = any(map(context.processor("vision").get, _TILING_SETTINGS))
        single = f"one {size} {'tile of an image' if tiled else 'image'}"
        image = (channels, height, width)
        cells = (height // patch) * (width // patch)
        clip = (
            f"{frames or DEFAULT_FRAMES} frames of {size}",
            (batch, frames or DEFAULT_FRAMES, *image),
        )
        layouts = [
            *[clip] * bool(frames),
            (single, (batch, *image)),
            (single, (batch, 1, *image)),
            (f"a pair of {size} images", (batch, 2, *image)),
            (single, (batch, cells, channels * patch * patch)),
            (single, (batch * cells, channels * patch * patch)),
        ]
        for description, shape in layouts:
            yield Part(
                description, {"pixel_values": signal(*shape), **_beside(context, height, width)}
            )


def _high_resolution(context: Context) -> Iterator[Part]:
    """DeepSeek-VL: the same image at a second size, for a second tower."""
    height, width = as_size(context.setting("high_res", "image_size")) or (0, 0)
    large = {"high_res_pixel_values": signal(context.batch, _channels(context), height, width)}
    words = dict.fromkeys(large, f"the image at {height}x{width}")
    for part in _whole_images(context):
        yield Part(part.description, {**part.arguments, **large}, words)


def _beside(context: Context, height: int, width: int) -> dict[str, Any]:
    """What models take along with whole images."""
    batch = context.batch
    arguments: dict[str, Any] = {"image_sizes": torch.tensor([[height, width]] * batch)}
    if context.options.image_size:
        arguments["interpolate_pos_encoding"] = True
    for name in ("prompt_pixel_values", "prompt_masks"):
        arguments[name] = signal(batch, _channels(context), height, width)
    if context.takes("input_points"):
        arguments |= {"input_points": signal(batch, 1, 1, 2), "input_labels": ones(batch, 1, 1)}
        side = context.setting("prompt", "image_embedding_size") or height // _patch(context)
        arguments["input_masks"] = signal(batch, 1, 4 * side, 4 * side)
    if context.takes("perceiver_embeddings"):
        arguments["image_attention_mask"] = ones(batch, context.seq_len, 1)
    return arguments


def _patch_blocks(context: Context) -> Iterator[Part]:
    """Inkling: each patch is an image of its own, with its channels last."""
    if frames := context.setting("vision", "temporal_patch_size"):
        patch = _patch(context)
        side = patch_grid(context, patch, 1)
        pixels = signal(context.batch * side * side, frames, patch, patch, _channels(context))
        yield Part(_patches(side, patch), {"pixel_values": pixels})


def _video(context: Context) -> Iterator[Part]:
    if context.takes("pixel_values"):
        return
    frames = context.setting("vision", "num_frames", "frames_per_clip", default=DEFAULT_FRAMES)
    for height, width in image_sizes(context):
        clip = signal(context.batch, frames, _channels(context), height, width)
        yield Part(f"{frames} frames of {height}x{width}", {"pixel_values_videos": clip})


#: The parameters that give each layout away, the most particular first.
_LAYOUTS: tuple[tuple[tuple[str, ...], Callable[[Context], Iterator[Part]]], ...] = (
    (("grid_thw", "image_grid_thw"), _packed_grid),
    (("image_token_pooling",), _pooled_crops),
    (("image_position_ids", "pixel_position_ids"), _positioned_patches),
    (("spatial_shapes",), _shaped_patches),
    (("flattened_patches",), _numbered_patches),
    (("target_sizes",), _patch_strip),
    (("aspect_ratio_ids",), _padded_tiles),
    (("image_sizes",), _best_tiles),
    (("high_res_pixel_values",), _high_resolution),
    (("image_pixel_values",), _masked_tiles),
    (("pixel_values",), _whole_images),
    (("pixel_values",), _patch_blocks),
    (("pixel_values_videos",), _video),
)
