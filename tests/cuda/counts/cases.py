"""The jobs that are counted: one line for each, on a shape that is worth a GPU."""

# ruff: noqa: E501

import numpy as np

import megarray as ma
from tests.cuda.counts.jobs import Job, blank

FRAMES, PLANES, MAPS = (16, 1080, 1920, 3), (8, 3, 1080, 1920), (64, 64, 112, 112)
TURN = np.array([[0.956, -0.292, 200], [0.292, 0.956, -257]])
ZIGZAG = [0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5]
MASK = [0, 16, 24, 32], ZIGZAG + ZIGZAG[:8] * 2


def job(op, *operands, rereads=False, reads=None, **options):
    """An operand that is a function is called to make it, on the emulated GPU."""
    return Job(
        lambda: op(*(x() if callable(x) else x for x in operands), **options), rereads, reads
    )


def windowed(op, *operands, **options):
    return job(op, *operands, rereads=True, **options)


def array(dtype):
    return lambda *shape: lambda: blank(shape, dtype)


def q8(*shape, **options):
    return lambda: ma.QuantizedArray(blank(shape, "int8"), ma.qint8(0.1, **options))


def nv12():
    return ma.YUVImage.from_nv12(
        blank((16, 1620, 1920), "uint8"), standard="bt709", full_range=False
    )


def turned_map():
    y, x = np.indices((1080, 1920))
    return np.float32(np.stack([x, y], axis=-1) @ TURN[:, :2].T + TURN[:, 2])


TENSOR = {"mean": 120, "std": 58, "out_format": "NCHW"}
f32, f16, u8, i8 = map(array, ["float32", "float16", "uint8", "int8"])
NHWC, Q8, F16 = {"format": "NHWC"}, {"out_dtype": ma.qint8(0.5)}, {"out_dtype": np.dtype("float16")}

# fmt: off
JOBS = {
    "warp, 16 uint8 1080p frames": windowed(ma.warp_affine, u8(*FRAMES), TURN, (1080, 1920)),
    "warp, float32 1080p planes": windowed(ma.warp_affine, f32(*PLANES), TURN, (1080, 1920), format="NCHW"),
    "warp, nearest": windowed(ma.warp_affine, u8(*FRAMES), TURN, (1080, 1920), interp_mode="nearest"),
    "warp, float32 RGB": windowed(ma.warp_affine, f32(4, 1080, 1920, 3), TURN, (1080, 1920)),
    "warp, to 299 x 299 uint8": windowed(ma.warp_affine, u8(128, 375, 500, 3), TURN, (299, 299)),
    "warp, to 299 x 299 gray": windowed(ma.warp_affine, u8(256, 375, 500, 1), TURN, (299, 299)),
    "warp, to a 299 tensor": windowed(ma.warp_affine, u8(128, 375, 500, 3), TURN, (299, 299), **TENSOR),
    "warp, to a 299 float16 tensor": windowed(ma.warp_affine, u8(128, 375, 500, 3), TURN, (299, 299), **TENSOR, **F16),
    "warp, NV12 frames": windowed(ma.warp_affine, nv12, TURN, (1080, 1920)),
    "warp, antialiased, 4x smaller": windowed(ma.warp_affine, u8(*FRAMES), TURN * [4, 4, 1], (270, 480), antialias=True),
    "perspective, uint8 frames": windowed(ma.warp_perspective, u8(*FRAMES), [*TURN, [1e-5, 2e-5, 1]], (1080, 1920)),
    "remap, uint8 frames": windowed(ma.remap, u8(*FRAMES), turned_map),

    "resize, 16 frames to a 224 tensor": job(ma.resize, u8(*FRAMES), 224, **TENSOR),
    "resize, frames of odd width, cubic": windowed(ma.resize, u8(16, 1080, 1917, 3), 224, "cubic", **TENSOR),
    "resize, NV12 to a 640 letterbox": job(ma.resize, nv12, 640, letterbox=True, **TENSOR),
    "resize, 1080p to 720p": job(ma.resize, u8(*FRAMES), (720, 1280)),
    "resize, to 299 x 299 uint8": windowed(ma.resize, u8(128, 375, 500, 3), 299),
    "resize, to a 299 tensor": windowed(ma.resize, u8(128, 375, 500, 3), 299, **TENSOR),
    "resize, to a 299 float16 tensor": windowed(ma.resize, u8(128, 375, 500, 3), 299, **TENSOR, **F16),
    "resize, float32 planes, doubled": windowed(ma.resize, f32(8, 3, 540, 960), (1080, 1920), format="NCHW"),
    "resize, nearest": job(ma.resize, u8(16, 1080, 1920, 1), (720, 1280), "nearest"),

    "filter2d, 5x5 separable, uint8 frames": windowed(ma.filter2d, u8(*FRAMES), np.ones((5, 5)) / 25),
    "filter2d, 3x3 dense, float32 planes": job(ma.filter2d, f32(*PLANES), np.eye(3), format="NCHW"),
    "filter2d, 31 taps, odd width": windowed(ma.filter2d, u8(4, 1080, 1917, 3), (np.ones(31) / 31,) * 2),

    "quantize": job(ma.quantize, f32(*MAPS), ma.qint8(0.1)),
    "add": job(ma.add, q8(*MAPS), q8(*MAPS), **Q8),
    "dequantize": job(ma.dequantize, q8(*MAPS)),

    "im2col 3x3": windowed(ma.im2col, f32(32, 64, 56, 56), 3, padding=1),
    "im2col 7x7, stride 2": windowed(ma.im2col, f32(64, 3, 224, 224), 7, padding=3, stride=2),
    "im2col 16x16, stride 16": job(ma.im2col, f32(256, 3, 224, 224), 16, stride=16),
    "im2col 16x16, stride 16, uint8": job(ma.im2col, u8(256, 3, 224, 224), 16, stride=16),
    "im2col 14x14, stride 14, float16": job(ma.im2col, f16(64, 3, 518, 518), 14, stride=14),
    "im2col 32x32, stride 32": job(ma.im2col, f32(256, 3, 224, 224), 32, stride=32),
    "im2col 3x3, 7 x 7": windowed(ma.im2col, f32(128, 512, 7, 7), 3, padding=1),
    "im2col 5x5, uint8, odd sizes": windowed(ma.im2col, u8(2, 3, 1081, 1921), 5, padding=2),
    "sliding_window 3x3": windowed(ma.sliding_window, f32(32, 64, 56, 56), 3, padding=1),
    "sliding_window 16x16, stride 16": job(ma.sliding_window, f32(256, 3, 224, 224), 16, stride=16),
    "col2im 3x3": job(ma.col2im, f32(32, 576, 3136), 56, 3, padding=1),
    "col2im 4x4, stride 2": job(ma.col2im, f32(32, 1024, 784), 56, 4, padding=1, stride=2),
    "col2im 16x16, stride 16": job(ma.col2im, f32(256, 768, 196), 224, 16, stride=16),

    "max pool 3x3, stride 2": windowed(ma.max_pool2d, f32(*MAPS), 3, 2, 1),
    "max pool 3x3, stride 2, int8 NHWC": windowed(ma.max_pool2d, i8(64, 112, 112, 64), 3, 2, 1, **NHWC),
    "average pool 2x2": job(ma.avg_pool2d, f32(*MAPS), 2),
    "average pool 8x8, uint8 frames": job(ma.avg_pool2d, u8(*FRAMES), 8, **NHWC),
    "average pool 3x3, as ONNX Runtime": windowed(ma.avg_pool2d, q8(64, 112, 112, 64, rounding="onnxruntime"), 3, 2, 1, **NHWC),
    "average pool 120x120": job(ma.avg_pool2d, f32(*PLANES), 120),
    "average pool 500x500": job(ma.avg_pool2d, f32(*PLANES), 500),
    "average pool 1000x1000, padded": windowed(ma.avg_pool2d, f32(*PLANES), 1000, 500, 100),
    "average pool, global 1080p": job(ma.avg_pool2d, f32(*PLANES), (1080, 1920)),
    "average pool 64x64, stride 32": windowed(ma.avg_pool2d, f32(*PLANES), 64, 32, 16),
    "average pool, global 7x7": job(ma.avg_pool2d, f32(256, 2048, 7, 7), 7),

    "sum of each channel, uint8 frames": job(ma.sum, u8(*FRAMES), (0, 1, 2)),
    "sum of each plane": job(ma.sum, f32(*PLANES), (2, 3)),
    "sum down 100,000 x 1,000": job(ma.sum, f32(100_000, 1000), 0),
    "sum along 1,000,000 x 49": job(ma.sum, f32(1_000_000, 49), 1),
    "max along 50,000 x 1,001, uint8": job(ma.max, u8(50_000, 1001), 1),
    "mean of RGB, uint8 frames": job(ma.mean, u8(*FRAMES), 3),
    "mean of 8 x 8 tiles, uint8 frames": job(ma.mean, u8(16, 135, 8, 240, 8, 3), (2, 4)),
    "mean of 2 x 2 tiles, uint8 frames": job(ma.mean, u8(16, 540, 2, 960, 2, 3), (2, 4)),
    "sum of 16 uint8 frames": job(ma.sum, u8(*FRAMES), 0),
    "max of everything": job(ma.max, f32(100_000_001)),

    "DCT 8x8, uint8": job(ma.dct_channel_select, u8(*PLANES)),
    "DCT 8x8, float32": job(ma.dct_channel_select, f32(*PLANES)),
    "DCT 8x8, masked, to int8 NCHW4": job(ma.dct_channel_select, u8(*PLANES), *MASK, format="NCHW4", **Q8),
    "DCT 16x16, uint8": job(ma.dct_channel_select, u8(8, 3, 1088, 1920), block_size=16),
    "DCT 32x32, float32": job(ma.dct_channel_select, f32(8, 3, 1088, 1920), block_size=32),
    "inverse DCT 8x8": job(ma.idct_channel_select, f32(8, 192, 135, 240)),
    "inverse DCT 16x16": job(ma.idct_channel_select, f32(8, 768, 68, 120), block_size=16),

    "matmul, int8, 4096 cubed": job(ma.matmul, i8(4096, 4096), i8(4096, 4096)),
    "matmul, qint8, depth 1000": job(ma.matmul, q8(16384, 1000), q8(1024, 1000), transpose_b=True, **Q8),
    "matmul, float16": job(ma.matmul, f16(4096, 4096), f16(4096, 4096)),

    "conv 3x3, with a bias": windowed(ma.conv2d, f32(32, 64, 56, 56), f32(64, 64, 3, 3), f32(64), padding=1),
    "conv 3x3, reflected border": windowed(ma.conv2d, f32(32, 64, 56, 56), f32(64, 1, 3, 3), padding=1, groups=64, border_mode="reflect_101"),
    "conv 3x3, float16 NHWC": windowed(ma.conv2d, f16(32, 56, 56, 64), f16(64, 3, 3, 64), padding=1, **NHWC),
    "conv 3x3, qint8 NCHW": windowed(ma.conv2d, q8(64, 64, 56, 56), q8(64, 64, 3, 3), padding=1, **Q8),
    "conv 7x7, stride 2, qint8 NHWC": windowed(ma.conv2d, q8(64, 224, 224, 3), q8(64, 7, 7, 3), stride=2, padding=3, **NHWC, **Q8),
    "conv 1x1, qint8 NCHW": job(ma.conv2d, q8(128, 512, 14, 14), q8(512, 512, 1, 1), **Q8),
    "conv 3x3, depthwise, 14 x 14": windowed(ma.conv2d, f32(128, 480, 14, 14), f32(480, 1, 3, 3), padding=1, groups=480),
    "conv 3x3, depthwise, qint8 NCHW": windowed(ma.conv2d, q8(64, 144, 56, 56), q8(144, 1, 3, 3), padding=1, groups=144, **Q8),
    "conv 3x3, depthwise, qint8, odd width": windowed(ma.conv2d, q8(4, 3, 1081, 1921), q8(3, 1, 3, 3), padding=1, groups=3, **Q8),
    "conv 3x3, depthwise, NHWC": windowed(ma.conv2d, f32(128, 14, 14, 480), f32(480, 3, 3, 1), padding=1, groups=480, **NHWC),
    "conv 3x3, depthwise": windowed(ma.conv2d, f32(*MAPS), f32(64, 1, 3, 3), padding=1, groups=64),
    "conv 3x3, depthwise, qint8 NHWC": windowed(ma.conv2d, q8(64, 56, 56, 144), q8(144, 3, 3, 1), padding=1, groups=144, **NHWC, **Q8),

    "transposed 4x4, stride 2": job(ma.conv_transpose2d, f32(32, 128, 32, 32), f32(128, 64, 4, 4), stride=2, padding=1),
    "transposed 2x2, stride 2, qint8": job(ma.conv_transpose2d, q8(32, 128, 64, 64), q8(128, 64, 2, 2), stride=2, **Q8),
    "transposed 8x8, stride 8": job(ma.conv_transpose2d, f32(16, 64, 32, 32), f32(64, 21, 8, 8), stride=8),
    "transposed 3x3, float16 NHWC": job(ma.conv_transpose2d, f16(32, 56, 56, 64), f16(64, 3, 3, 64), padding=1, **NHWC),
    "transposed 3x3, depthwise": windowed(ma.conv_transpose2d, f32(*MAPS), f32(64, 1, 3, 3), padding=1, groups=64),
    "weight gradient 3x3": windowed(ma.conv2d_weight_grad, f32(16, 64, 56, 56), f32(16, 64, 56, 56), 3, padding=1),
    "weight gradient 3x3, 7 x 7": windowed(ma.conv2d_weight_grad, f32(128, 512, 7, 7), f32(128, 512, 7, 7), 3, padding=1),
    "weight gradient 3x3, depthwise": windowed(ma.conv2d_weight_grad, f32(*MAPS), f32(*MAPS), 3, padding=1, groups=64),
    "weight gradient 3x3, depthwise NHWC": windowed(ma.conv2d_weight_grad, f32(64, 56, 56, 144), f32(64, 56, 56, 144), 3, padding=1, groups=144, **NHWC),
}
# fmt: on
