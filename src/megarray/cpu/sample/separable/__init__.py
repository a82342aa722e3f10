"""Separable resampling, a band of output rows at a time.

A band has as many rows as a register has lanes::

    for each band:
        for each group of output columns:
            vertical:    filter flat source rows as far as the group reads, transposed into a ring
            horizontal:  filter across, with a lane for each row of the band
            output:      convert, and now and then transpose back into the result

So both passes multiply whole registers by broadcast weights, whatever the scale and the channel
count. They read ``taps`` tables and know nothing of the filters that ``weights`` puts there.
8-bit rows are summed in ``pairs``, and in a strong shrink in one ``sweep``.
``survey`` describes each call's images and boxes for the ``kernel``, and ``driver`` runs both.
"""
