from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mutated_streams import check_cuts, check_events


@settings(max_examples=500)
@given(st.binary(max_size=20))
def test_a_damaged_stream_gives_a_usable_reply_or_a_model_error(data):
    check_cuts(data)
    check_events(data)
