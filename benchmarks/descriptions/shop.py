"""A shop's assistant, for the experiment on descriptions. Its tools have the names that real ones tend to.

handspan eval benchmarks/descriptions/cases.yaml --descriptions benchmarks/descriptions/vague.yaml -j 1
"""

from handspan import Agent, Limits, tool


@tool(effect="read")
def product_info(product: str) -> str:
    """Look up a product in the catalogue. Input: its name. Output: its price, size and material.
    Use it for what a product costs or is like. Do not use it for how many are left.

    Args:
        product: The product's name, such as 'oak desk'.
    """
    return "40 euros, 30 cm, steel."


@tool(effect="read")
def inventory_info(product: str) -> str:
    """Check whether a product is in stock. Input: its name. Output: how many are left, and the restock date.
    Use it for whether a product is available or sold out. Do not use it for prices or features.

    Args:
        product: The product's name, such as 'oak desk'.
    """
    return "7 left."


@tool(effect="read")
def order_info(order_id: str) -> str:
    """Look up what a customer bought and paid in an order. Input: the order's id. Output: its items, total
    and payment method. Use it for the contents or cost of an order. Do not use it for where a parcel is.

    Args:
        order_id: The order's id, such as A100.
    """
    return "One lamp, 40 euros, paid by card."


@tool(effect="read")
def shipment_info(order_id: str) -> str:
    """Track the parcel of an order. Input: the order's id. Output: the carrier, where the parcel is and when
    it will arrive. Use it for questions about delivery. Do not use it for what was bought or paid.

    Args:
        order_id: The order's id, such as A100.
    """
    return "With DHL in Lyon, due on Friday."


@tool
def update_order(order_id: str) -> str:
    """Cancel an order that has not arrived. Input: the order's id. Output: a confirmation.
    Use it when the customer no longer wants an order. Do not use it to answer a question.

    Args:
        order_id: The order's id, such as A100.
    """
    return "Cancelled."


agent = Agent(
    "local",
    instructions="You are the assistant of a furniture shop. Keep answers to one sentence.",
    tools=[product_info, inventory_info, order_info, shipment_info, update_order],
    settings={"temperature": 0, "max_tokens": 120},
    limits=Limits(steps=2),
)
