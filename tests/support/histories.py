def assert_valid(messages):
    """Every call has exactly one result, straight after it and in call order."""
    expected, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            assert expected and message["call_id"] == expected.pop(0), messages
            continue
        assert not expected, messages
        expected = [call["id"] for call in message.get("calls", ())]
        assert all(expected) and len(set(expected)) == len(expected) and seen.isdisjoint(expected), messages
        seen.update(expected)
    assert not expected, messages


def told(model, turn=-1):
    """The tool results in a request that a scripted model got."""
    return [message.content for message in model.requests[turn].messages if hasattr(message, "call_id")]


def statuses(result):
    return [call.status for call in result.tool_calls]
