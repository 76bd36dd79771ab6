"""Any bytes read the same however they are cut, and any events give a reply or a `ModelError`.

pip install atheris && PYTHONPATH=. python fuzz/streams.py -max_total_time=60
"""

import sys

import atheris

with atheris.instrument_imports(include=["handspan"]):
    from tests.support.mutated_streams import check_cuts, check_events


def one_input(data: bytes) -> None:
    check_cuts(data)
    check_events(data)


atheris.Setup(sys.argv, one_input)
atheris.Fuzz()
