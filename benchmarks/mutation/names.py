"""The kernels' naming convention, by which the rules know what a slip could confuse."""

INDICES = {
    "i": "j",
    "j": "i",
    "k": "j",
    "c": "i",
    "row": "column",
    "column": "row",
    "key": "row",
    "entry": "slot",
    "slot": "row",
}
SIZES = {
    "rows": "columns",
    "columns": "rows",
    "depth": "columns",
    "length": "width",
    "width": "length",
    "out_rows": "out_columns",
    "out_columns": "out_rows",
    "out_length": "length",
    "channels": "filters",
    "filters": "channels",
    "taps": "channels",
    "bag": "columns",
}


def is_stride(name):
    return name.startswith("stride_")


def wrong_strides(name, names):
    """What a contiguous tensor would have, and the next stride in `names`."""
    strides = [other for other in names if is_stride(other)]
    wrong = ["columns" if name.endswith("_row") else "1"]
    return [*wrong, strides[(strides.index(name) + 1) % len(strides)]]


def wrong_constants(value):
    if isinstance(value, int):
        return [value + 1, value - 1]
    if value == 0:
        return [1.0]
    return [float(f"{value * 1.01:.6g}"), 0.0]
