"""Packing patches and filters, each scaled to a norm near 1, with their ``TERMS``."""

import math
import operator
from functools import reduce
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64
from megarray.cpu.common.runs import vectors
from megarray.cpu.conv.fip.microkernel import STEP, TERMS
from megarray.cpu.conv.winograd.guard import LEAST_ENERGY, is_blank
from megarray.cpu.gemm.packing import transpose
from megarray.cpu.gemm.panels import Panel, PanelParams
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.jit.routines import Routine
from megarray.cpu.jit.shuffles import folded, picked

LEAST_FILTER_ENERGY = 2.0**-240  # From here to its inverse, a filter's scale is a normal float32.
CACHED_BYTES = 16 << 10  # So many bytes of patches are copied, and then scaled.


def _scales(xp: Lanes, energy: Value) -> tuple[Value, Value]:
    """The float32 power of two that is nearest to the root of ``energy``, and its inverse."""
    limits = np.finfo(energy.dtype)
    bits = energy.view(INT32 if energy.dtype == FLOAT32 else INT64)
    power = xp.astype((bits >> limits.nmant) - (limits.maxexp - 2) >> 1, INT32)
    return (127 + power << 23).view(FLOAT32), (127 - power << 23).view(FLOAT32)


def _padded(depth: Value, lanes: int) -> Value:
    return (depth + STEP * lanes - 1) // (STEP * lanes) * (STEP * lanes)


def _copy_patch(
    xp: Lanes, row: Pointer, patch: Pointer, run_offsets: Pointer, runs: Value, run: Value
) -> Value:
    """Copy a patch to a ``row`` that ends in zeros, and return its energy."""
    lanes = xp.lanes(FLOAT32)
    zero, end = xp.constant(0, FLOAT32, lanes), _padded(runs * run, lanes)
    for back in range(1, STEP + 1):
        row.store(end - back * lanes, zero)
    energies = [xp.variable(zero) for _ in range(2)]
    with xp.loop(0, runs) as number:
        source = (patch + run_offsets.load(number)).view(FLOAT32)
        for k, present in vectors(xp, run, 2 * lanes):
            for at, total in zip((0, lanes), energies, strict=True):
                x = source.load(k + at, lanes, count=None if present is None else present - at)
                row.store(number * run + k + at, x)
                total.value = xp.fma(x, x, total.value)
    return folded(energies[0].value + energies[1].value, operator.add)


def _scale_patch(xp: Lanes, row: Pointer, depth: Value, factor: Value) -> Value:
    """Scale a ``row`` in place, and return the sum of its pairs' own products."""
    lanes = xp.lanes(FLOAT32)
    span, pairs = STEP * lanes, xp.variable(xp.constant(0, FLOAT32, lanes))
    with xp.loop(0, _padded(depth, lanes), span) as k:
        scaled = [row.load(k + at, lanes) * factor for at in range(0, span, lanes)]
        for j, x in enumerate(scaled):
            row.store(k + j * lanes, x)
        x0, x1 = (picked(scaled, range(j, span, STEP)) for j in range(2))
        pairs.value = xp.fma(x0, x1, pairs.value)
    return folded(pairs.value, operator.add)


@Routine
def pack_patches(
    xp: Lanes,
    _: None,
    *,
    out: Pointer,
    patch_bytes: Value,
    terms: Pointer,
    left: Pointer,
    patch_offsets: Pointer,
    count: Value,
    run_offsets: Pointer,
    runs: Value,
    run: Value,
) -> Value:
    """Pack ``count`` patches, of so many ``runs`` of floats.

    One that cannot be scaled gets a scale of NaN, and then 1 is returned.
    """
    depth, has_doubts, terms = runs * run, xp.variable(0), terms.view(FLOAT32)
    together = xp.maximum(CACHED_BYTES // patch_bytes, 2)  # They hide each other's latency.
    with xp.loop(0, count, together) as first:
        stop = xp.minimum(first + together, count)
        with xp.loop(first, stop) as i:
            row, patch = out + i * patch_bytes, left + patch_offsets.view(INT64).load(i)
            copied = row.view(FLOAT32), patch, run_offsets.view(INT64), runs, run
            terms.store(TERMS * i, _copy_patch(xp, *copied))
        with xp.loop(first, stop) as i:
            row, energy = out + i * patch_bytes, terms.load(TERMS * i)
            scale, inverse = map(xp.variable, _scales(xp, energy))
            with xp.when(~((energy >= LEAST_ENERGY) & (energy <= 1 / LEAST_ENERGY)), likely=False):
                is_zero = is_blank(xp, row, 1, patch_bytes, depth * FLOAT32.itemsize)
                scale.value = xp.where(is_zero, xp.constant(0, FLOAT32), math.nan)
                inverse.value = 0.0
                has_doubts.value |= xp.index(~is_zero)
            pairs = _scale_patch(xp, row.view(FLOAT32), depth, inverse.value)
            terms.store(TERMS * i, -pairs * scale.value)
            terms.store(TERMS * i + 1, scale.value)
    return has_doubts.value


@Routine
def pack_filters(xp: Lanes, _: None, *, panel: Pointer, pitch: Value, steps: Value) -> Value:
    """Scale the columns of a ``panel`` in place, and fill its first rows with their terms.

    Returns 1 if some filter cannot be scaled, or has sums that promise more than a bound: one with
    a single tap must give the rounded product, and one with no negative tap must keep the sign.
    """
    lanes, is_special = xp.lanes(FLOAT32), xp.variable(0)
    zero = xp.constant(0, FLOAT32, lanes)
    with xp.loop(0, pitch, xp.target.vector_bytes) as column:
        terms = (panel + column).view(FLOAT32)
        taps = terms.skip(TERMS * pitch)
        energies = [xp.variable(xp.astype(zero, FLOAT64)) for _ in range(STEP)]
        least, nonzero = xp.variable(zero), xp.variable(zero.view(INT32))
        with xp.loop(0, steps) as step:
            for j, total in enumerate(energies):
                w = taps.skip((STEP * step + j) * pitch).load(0, lanes)
                total.value = xp.fma(wide := xp.astype(w, FLOAT64), wide, total.value)
                least.value = xp.where(w < least.value, w, least.value)
                nonzero.value += xp.astype(w != 0, INT32)
        energy, is_dead = reduce(operator.add, (x.value for x in energies)), nonzero.value == 0
        is_scalable = (energy >= LEAST_FILTER_ENERGY) & (energy <= 1 / LEAST_FILTER_ENERGY)
        is_ordinary = is_scalable & (least.value < 0) & (nonzero.value > 1)
        is_special.value |= xp.index(~xp.all(is_ordinary | is_dead))
        scale, inverse = (xp.where(is_ordinary, x, 0.0) for x in _scales(xp, energy))
        pairs = xp.variable(xp.astype(zero, FLOAT64))
        with xp.loop(0, steps) as step:
            places = [taps.skip((STEP * step + j) * pitch) for j in range(STEP)]
            scaled = [place.load(0, lanes) * inverse for place in places]
            for place, w in zip(places, scaled, strict=True):
                place.store(0, w)
            pairs.value += xp.astype(scaled[0] * scaled[1], FLOAT64)
        terms.store(0, xp.astype(pairs.value, FLOAT32))
        terms.skip(pitch).store(0, scale)
    return is_special.value


class FilterParams(NamedTuple, Generic[Int]):
    panels: PanelParams[Int]
    depth: Int
    steps: Int
    panel_bytes: Int
    transpose: Int
    pack: Int


def pack_panel(
    xp: Lanes, p: FilterParams[Value], out: Pointer, filters: Pointer, panel: Panel
) -> Value:
    """Make a ``panel`` of ``filters``, and return whether one of them needs plain sums."""
    taps, size, filter_bytes = (
        out + TERMS * panel.pitch,
        xp.target.vector_bytes,
        p.depth * FLOAT32.itemsize,
    )
    with xp.loop(p.depth * panel.pitch, STEP * p.steps * panel.pitch, size) as at:
        taps.store(at, xp.constant(0, xp.uint8, size))
    source = filters + panel.first * filter_bytes
    transpose(xp, p.transpose, taps, panel.pitch, source, filter_bytes, panel.columns, p.depth)
    return pack_filters.call(xp, p.pack, panel=out, pitch=panel.pitch, steps=p.steps) != 0
