"""A libFuzzer target for the CSV reader, through Atheris. It takes libFuzzer's arguments:

    python tests/bench/fuzz_csv.py -max_total_time=600 [CORPUS_FOLDER]

Any bytes must give either shapes that can be run, or a ValueError of one line.
"""

import sys

import atheris

with atheris.instrument_imports(include=["retrograd.bench.shapes", "retrograd.bench.spreadsheet"]):
    from retrograd.bench.shapes import parse_workload


def read(data):
    try:
        workload = parse_workload(data)
    except ValueError as error:
        # A subclass, such as UnicodeError, would be Python's words and not ours.
        assert type(error) is ValueError, repr(error)
        assert str(error).isprintable(), repr(error)
        return
    [shapes] = filter(None, vars(workload).values())
    for shape in shapes:
        assert str(shape).isprintable(), shape
        for name in ("dx_shape", "dy_shape", "weight_shape"):
            assert min(getattr(shape, name, [1])) >= 1, shape


if __name__ == "__main__":
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
