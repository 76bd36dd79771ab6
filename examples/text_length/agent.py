"""The smallest agent: one function, and a model that may call it."""

import os

from handspan import Agent, tool


@tool(effect="read", examples={"How long is the word apple?": {"text": "apple"}})
def get_text_length(text: str) -> int:
    """Return the number of characters in a text. Use it when asked for a length, not to count words.

    Args:
        text: The text to measure, without quotes around it.
    """
    return len(text)  # stop: the tool itself


agent = Agent(os.environ.get("HANDSPAN_MODEL") or "local", name="text_length", tools=[get_text_length])
