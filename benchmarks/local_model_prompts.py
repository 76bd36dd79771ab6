"""Tools and questions for benchmarks/local_model.py. The questions and their labels are model-written.

The prompts in src/handspan/models/local were tuned on TUNING. HELD_OUT is only for reporting.
"""

from typing import Literal, NamedTuple

from handspan import tool
from handspan.toolbox import calculator, clock


@tool(effect="read")
def get_weather(city: str) -> dict:
    """Get the current weather in a city."""
    known = {"london": (14, "rain"), "tokyo": (23, "sunny"), "paris": (17, "cloudy"), "lima": (19, "fog")}
    degrees, sky = known.get(city.split(",")[0].lower(), (26, "windy"))
    return {"city": city, "temperature_c": degrees, "sky": sky}


@tool(effect="read")
def word_length(word: str) -> int:
    """Return the number of letters in a word."""
    return len(word)


@tool(effect="read")
def product_price(name: str) -> str:
    """Look up the price of a product by its name."""
    return {"笔记本电脑": "5999 yuan", "蓝牙耳机": "349 yuan", "desk lamp": "$42"}.get(
        name.lower(), "not found"
    )


@tool(effect="read")
def order_status(order_id: str) -> dict:
    """Find where an order is."""
    return {"order_id": order_id, "status": "shipped", "carrier": "DHL"}


@tool(effect="read")
def opening_hours() -> str:
    """Get the shop's opening hours."""
    return "9:30 to 18:00, Monday to Saturday"


@tool(effect="read")
def find_flights(origin: str, destination: str) -> list:
    """Find flights between two cities."""
    return [{"flight": "TP431", "price_usd": 212}]


@tool(effect="read")
def find_hotels(city: str) -> list:
    """Find hotels in a city."""
    return [{"hotel": "Casa Azul", "price_usd": 95}]


@tool(effect="read")
def find_customer(email: str) -> dict:
    """Find a customer's id by their email address."""
    return {"customer_id": "C-5521"}


@tool(effect="read")
def account_balance(customer_id: str) -> str:
    """Get the balance of a customer, by id."""
    return "$730" if customer_id == "C-5521" else "no such customer"


@tool
def create_ticket(title: str, priority: Literal["low", "normal", "high"] = "normal") -> str:
    """Open a support ticket."""
    return "Created ticket 8841"


@tool(effect="read")
def convert_currency(amount: float, source: str, target: str) -> str:
    """Convert money between currencies, given as ISO codes."""
    return f"{amount * 1.25:g} {target}"


TOOLSETS = {
    "calculator": [calculator()],
    "mixed": [get_weather, calculator(), clock()],
    "words": [word_length],
    "shop": [product_price, order_status, opening_hours],
    "trip": [find_flights, find_hotels, get_weather],
    "desk": [find_customer, account_balance, create_ticket, convert_currency],
}


class Case(NamedTuple):
    """`calls` has "tool text" for each call, where the text is in its arguments or result."""

    toolset: str
    prompt: str
    calls: tuple[str, ...] = ()
    answer: tuple[str, ...] = ()  # texts that the answer must hold
    before: str = ""  # an earlier turn of the conversation


def one(toolset: str, prompt: str, call: str, answer: str, before: str = "") -> Case:
    return Case(toolset, prompt, (call,), (answer,), before)


def none(toolset: str, prompt: str, answer: str = "", before: str = "") -> Case:
    return Case(toolset, prompt, (), (answer,), before)


TUNING = [
    one("calculator", "What is 15% of 8437?", "calculator 1265.55", "1265.55"),
    one("calculator", "What's 1234 times 5678?", "calculator 7006652", "7006652"),
    one("calculator", "Calculate 22% of 1950.", "calculator 429", "429"),
    one("calculator", "I have 14 boxes of 36 eggs. How many eggs is that?", "calculator 504", "504"),
    none("calculator", "What is the capital of France?", "Paris"),
    none("calculator", "Tell me a short joke."),
    one("calculator", "Now double that.", "calculator 182", "182", before="What is 13 * 7?"),
    Case(
        "mixed",
        "What's the weather in London? And calculate 15% of 250.",
        ("get_weather London", "calculator 37.5"),
        ("14", "37.5"),
    ),
    Case(
        "mixed",
        "What's the weather in Tokyo and Paris?",
        ("get_weather Tokyo", "get_weather Paris"),
        ("23", "17"),
    ),
    one("mixed", "How warm is it in Lima right now?", "get_weather Lima", "19"),
    one("mixed", "Give me the temperature in Cape Town.", "get_weather Cape Town", "26"),
    one("mixed", "Is it raining in London?", "get_weather London", "rain"),
    none("mixed", "Who wrote Hamlet?", "Shakespeare"),
    none("mixed", "What is my name?", "Ada", before="Hi, my name is Ada."),
    one("words", "What is the length of the word dog?", "word_length dog", "3"),
    none("words", "Thanks, that's all."),
    one("shop", "How much is the 笔记本电脑?", "product_price 笔记本电脑", "5999"),
    one("shop", "When are you open?", "opening_hours", "9:30"),
    one("shop", "Where is my order A-1077?", "order_status A-1077", "shipped"),
    none("shop", "Good morning!"),
    Case(
        "trip",
        "Plan a trip from Berlin to Lisbon: I need a flight, a hotel and the weather.",
        ("find_flights Lisbon", "find_hotels Lisbon", "get_weather Lisbon"),
        ("212", "Casa Azul", "26"),
    ),
    one("trip", "Where can I stay in Porto?", "find_hotels Porto", "Casa Azul"),
    one("desk", "Open a high priority ticket: the printer is on fire.", "create_ticket high", "8841"),
    Case(
        "desk",
        "What is the balance of ann@example.com?",
        ("find_customer ann@", "account_balance 730"),
        ("730",),
    ),
    one("calculator", "Multiply 763 by 418.", "calculator 318934", "318934"),
    one("calculator", "Work out 18 percent of 2650.", "calculator 477", "477"),
    one("calculator", "What is the square root of 7569?", "calculator 87", "87"),
    one("calculator", "Split a bill of 187.50 between 6 people.", "calculator 31.25", "31.25"),
    one("calculator", "2 to the power of 20", "calculator 1048576", "1048576"),
    one("calculator", "(84 - 19) * 12 = ?", "calculator 780", "780"),
    one("calculator", "A jacket costs $240 and is 35% off. What do I pay?", "calculator 156", "156"),
    one("calculator", "Subtract 3987 from 12045.", "calculator 8058", "8058"),
    one("calculator", "Add 58 to that.", "calculator 458", "458", before="What is 25 * 16?"),
    none("calculator", "Which planet is closest to the sun?", "Mercury"),
    none("calculator", "Say good night in Spanish.", "noches"),
    one("mixed", "How cold is it in Paris at the moment?", "get_weather Paris", "17"),
    one("mixed", "Tell me today's temperature for Nairobi.", "get_weather Nairobi", "26"),
    one("mixed", "What is 918 divided by 27?", "calculator 34", "34"),
    one("mixed", "What time is it in Tokyo?", "clock Asia/Tokyo", ":"),
    one("mixed", "What day of the week is it?", "clock", "day"),
    one("mixed", "And in Paris?", "get_weather Paris", "17", before="What's the weather in Tokyo?"),
    Case(
        "mixed",
        "Compare the weather in Lima and London.",
        ("get_weather Lima", "get_weather London"),
        ("19", "14"),
    ),
    Case(
        "mixed",
        "What is 45 * 19, and how is the weather in Paris?",
        ("calculator 855", "get_weather Paris"),
        ("855", "17"),
    ),
    none("mixed", "Name the largest ocean.", "Pacific"),
    none("mixed", "Thank you, goodbye."),
    one("words", "How many letters are in 'encyclopedia'?", "word_length encyclopedia", "12"),
    one("words", "Count the letters of strawberry.", "word_length strawberry", "10"),
    one("words", "How long is the word rhythm?", "word_length rhythm", "6"),
    none("words", "What colour is a ripe banana?", "yellow"),
    one("shop", "What does the desk lamp cost?", "product_price desk lamp", "42"),
    one("shop", "Price of 蓝牙耳机, please.", "product_price 蓝牙耳机", "349"),
    one("shop", "Has order 55812 been sent yet?", "order_status 55812", "shipped"),
    one("shop", "Which carrier has my order ZX-9?", "order_status ZX-9", "DHL"),
    Case("shop", "What are your opening hours?", ("opening_hours",), ("9:30", "Saturday")),
    none("shop", "Which city do I live in?", "Oslo", before="Hello, I live in Oslo."),
    one("trip", "Find me a flight from Madrid to Rome.", "find_flights Rome", "212"),
    one("trip", "I need a hotel in Seville.", "find_hotels Seville", "Casa Azul"),
    one("trip", "Is it sunny in Tokyo today?", "get_weather Tokyo", "sunny"),
    Case(
        "trip",
        "I'm going from Oslo to Lima. Find flights and hotels, and check the weather there.",
        ("find_flights Lima", "find_hotels Lima", "get_weather Lima"),
        ("212", "Casa Azul", "19"),
    ),
    none("trip", "What language do they speak in Brazil?", "Portuguese"),
    one("desk", "Convert 80 euros to US dollars.", "convert_currency 100 USD", "100"),
    one("desk", "What is the balance of customer C-5521?", "account_balance 730", "730"),
    one("desk", "Look up the customer id for bo@example.org.", "find_customer bo@example.org", "C-5521"),
    one("desk", "File a low priority ticket about a squeaky door.", "create_ticket low", "8841"),
    none("desk", "Hey, how is it going?"),
    one("calculator", "What do I get if I multiply 592 by 37?", "calculator 21904", "21904"),
    one("calculator", "How much is a 12% tip on 85?", "calculator 10.2", "10.2"),
    one("calculator", "Find the square root of 15129.", "calculator 123", "123"),
    one("calculator", "Share 1452 marbles equally among 12 children.", "calculator 121", "121"),
    one("calculator", "Compute 7^6.", "calculator 117649", "117649"),
    one("calculator", "4810 + 2975 - 333", "calculator 7452", "7452"),
    one("calculator", "I drive 68 km a day for 23 days. How far is that in all?", "calculator 1564", "1564"),
    one("calculator", "Now divide it by 4.", "calculator 63", "63", before="What is 18 * 14?"),
    none("calculator", "What is the capital of Italy?", "Rome"),
    none("calculator", "Give me a word that rhymes with cat."),
    one("mixed", "What's the temperature in Madrid?", "get_weather Madrid", "26"),
    one("mixed", "How is the weather in London today?", "get_weather London", "14"),
    one("mixed", "What is 3.5 times 48?", "calculator 168", "168"),
    one("mixed", "Tell me the time in New York.", "clock America/New_York", ":"),
    one("mixed", "Is it foggy in Lima?", "get_weather Lima", "fog"),
    Case(
        "mixed",
        "How warm is it in Paris and in Tokyo?",
        ("get_weather Paris", "get_weather Tokyo"),
        ("17", "23"),
    ),
    Case(
        "mixed",
        "Give me the weather in Lima, and work out 64 * 12.",
        ("get_weather Lima", "calculator 768"),
        ("19", "768"),
    ),
    none("mixed", "Who painted the Mona Lisa?", "Leonardo"),
    none("mixed", "Good evening!"),
    one("words", "How many letters does 'marmalade' have?", "word_length marmalade", "9"),
    one("words", "Give me the length of the word hippopotamus.", "word_length hippopotamus", "12"),
    one("words", "Number of letters in quiz?", "word_length quiz", "4"),
    none("words", "Which animal says moo?", "cow"),
    one("shop", "I'd like to know the price of a desk lamp.", "product_price desk lamp", "42"),
    one("shop", "笔记本电脑多少钱？", "product_price 笔记本电脑", "5999"),
    one("shop", "Check the status of order B-204.", "order_status B-204", "shipped"),
    one("shop", "Who is delivering order 77120?", "order_status 77120", "DHL"),
    one("shop", "What time does the shop open?", "opening_hours", "9:30"),
    none("shop", "Thanks a lot, bye."),
    one("trip", "How can I fly from Vienna to Athens?", "find_flights Athens", "TP431"),
    one("trip", "Show me hotels in Valencia.", "find_hotels Valencia", "Casa Azul"),
    one("trip", "What is the weather like in Paris?", "get_weather Paris", "17"),
    one("trip", "How much is a flight from Dublin to Prague?", "find_flights Prague", "212"),
    Case(
        "trip",
        "Find a flight from Rome to London, and a hotel there.",
        ("find_flights London", "find_hotels London"),
        ("212", "Casa Azul"),
    ),
    none("trip", "Which continent is Kenya in?", "Africa"),
    one("desk", "How much is 200 GBP in CHF?", "convert_currency 250 CHF", "250"),
    one("desk", "Check the account balance for C-5521.", "account_balance 730", "730"),
    one("desk", "Which customer has the email kim@example.net?", "find_customer kim@", "C-5521"),
    one("desk", "Please open a ticket: the wifi is down.", "create_ticket wifi", "8841"),
    one("desk", "Change 40 dollars into yen.", "convert_currency 50 JPY", "50"),
    none("desk", "Nice to talk to you."),
]

HELD_OUT = [
    one("calculator", "What's 847 times 63?", "calculator 53361", "53361"),
    one("calculator", "Find 28% of 4350.", "calculator 1218", "1218"),
    one("calculator", "Take the square root of 20736.", "calculator 144", "144"),
    one("calculator", "Divide 9724 by 44.", "calculator 221", "221"),
    one("calculator", "What is 3^9?", "calculator 19683", "19683"),
    one("calculator", "(126 + 58) / 8", "calculator 23", "23"),
    one("calculator", "Tickets are 37 dollars each. What do 16 cost?", "calculator 592", "592"),
    one("calculator", "Subtract 19 from it.", "calculator 170", "170", before="What is 21 * 9?"),
    none("calculator", "What is the capital of Japan?", "Tokyo"),
    none("calculator", "Name a yellow fruit."),
    one("mixed", "What is the temperature in Berlin?", "get_weather Berlin", "26"),
    one("mixed", "How many degrees is it in London?", "get_weather London", "14"),
    one("mixed", "Work out 2.5 * 76.", "calculator 190", "190"),
    one("mixed", "What's the time in Sydney?", "clock Australia/Sydney", ":"),
    one("mixed", "Is the sky cloudy in Paris?", "get_weather Paris", "cloudy"),
    Case(
        "mixed",
        "Tell me the temperatures in London and Tokyo.",
        ("get_weather London", "get_weather Tokyo"),
        ("14", "23"),
    ),
    Case(
        "mixed",
        "What is 72 * 11? Also, what is the temperature in Tokyo?",
        ("calculator 792", "get_weather Tokyo"),
        ("792", "23"),
    ),
    none("mixed", "Who wrote Pride and Prejudice?", "Austen"),
    none("mixed", "Hi there!"),
    one("words", "What is the length of 'photograph'?", "word_length photograph", "10"),
    one("words", "How many letters make up the word umbrella?", "word_length umbrella", "8"),
    one("words", "Count the letters in 'fjord'.", "word_length fjord", "5"),
    none("words", "What do bees make?", "honey"),
    one("shop", "How much do you charge for the desk lamp?", "product_price desk lamp", "42"),
    one("shop", "What is the price of 笔记本电脑?", "product_price 笔记本电脑", "5999"),
    one("shop", "What has happened to order K-310?", "order_status K-310", "shipped"),
    one("shop", "Tell me the carrier for order 90455.", "order_status 90455", "DHL"),
    one("shop", "On which days is the shop open?", "opening_hours", "Saturday"),
    none("shop", "Have a nice day."),
    one("trip", "Are there flights from Zurich to Lisbon?", "find_flights Lisbon", "TP431"),
    one("trip", "Recommend a hotel in Granada.", "find_hotels Granada", "Casa Azul"),
    one("trip", "How hot is Tokyo right now?", "get_weather Tokyo", "23"),
    one("trip", "What does a night in a Malaga hotel cost?", "find_hotels Malaga", "95"),
    Case(
        "trip",
        "Get me a flight from Paris to Lima and a hotel in Lima, with prices.",
        ("find_flights Lima", "find_hotels Lima"),
        ("212", "95"),
    ),
    none("trip", "What is the capital of Canada?", "Ottawa"),
    one("desk", "Convert 120 USD to EUR.", "convert_currency 150 EUR", "150"),
    one("desk", "How much does C-5521 have in their account?", "account_balance 730", "730"),
    one("desk", "Find the id of the customer lee@example.com.", "find_customer lee@", "C-5521"),
    one("desk", "Create a ticket about a broken chair.", "create_ticket chair", "8841"),
    one("desk", "What are 64 Swiss francs in euros?", "convert_currency 80 EUR", "80"),
    none("desk", "Thank you for your help."),
]
